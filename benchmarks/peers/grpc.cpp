#include "benchmarks/peers/grpc.hpp"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include "common/base/clock.hpp"
#include "common/base/secret.hpp"
#include "common/base/units.hpp"
#include "common/net/address.hpp"

namespace fallow::bench {
namespace {

void await(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  if (queue.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + 20s) !=
          grpc::CompletionQueue::GOT_EVENT ||
      !ok)
    fail(ErrorCode::unreachable, "gRPC's other end does not answer");
}

void drain(grpc::CompletionQueue& queue) {
  queue.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
  }
}

/// It borrows the bytes.
grpc::ByteBuffer message_of(ByteView bytes) {
  const grpc::Slice slice(bytes.data(), bytes.size(), grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
}

/// Visits the pieces that the message came in, and their offsets.
void each_piece(const grpc::ByteBuffer& message, std::size_t size, const auto& visit) {
  std::vector<grpc::Slice> slices;
  if (!message.Dump(&slices).ok() || message.Length() != size)
    fail(ErrorCode::protocol, "a gRPC message has the wrong size");
  std::size_t offset = 0;
  for (const grpc::Slice& slice : slices) {
    if (slice.size() > 0) visit(std::as_bytes(std::span(slice.begin(), slice.size())), offset);
    offset += slice.size();
  }
}

class Server final : public Path {
 public:
  Server(const std::string& address, const CallSizes& shape)
      : shape_(shape), reply_(shape.reply_bytes) {
    const IpAddress own = IpAddress::parse(address).value();
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort(own.with_port(0), grpc::InsecureServerCredentials(), &port);
    builder.SetMaxReceiveMessageSize(static_cast<int>(shape.request_bytes));
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) fail(ErrorCode::system, "gRPC cannot listen at {}", address);
    endpoint_ = own.with_port(static_cast<std::uint16_t>(port)) + method_;
  }
  ~Server() override {
    server_->Shutdown(std::chrono::system_clock::now());
    drain(*queue_);
  }

  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }

  void ping(std::size_t /*count*/) override {
    fail(ErrorCode::protocol, "a server makes no calls");
  }
  void pong(std::size_t count) override {
    for (; count > 0; --count) {
      Exchange& call = *(call_ = std::make_unique<Exchange>());
      service_.RequestCall(&call.context, &call.stream, queue_.get(), queue_.get(), this);
      await(*queue_);
      if (call.context.method() != method_)
        fail(ErrorCode::protocol, "a stranger has called gRPC's port");
      call.stream.Read(&call.request, this);
      await(*queue_);
      each_piece(call.request, shape_.request_bytes, [this](ByteView piece, std::size_t offset) {
        if (shape_.touches_all) write_reply(piece, std::span(reply_).subspan(offset));
      });
      call.stream.WriteAndFinish(message_of(reply_), {}, grpc::Status::OK, this);
      await(*queue_);
    }
  }

 private:
  struct Exchange {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer request;
  };

  CallSizes shape_;
  std::vector<std::byte> reply_;
  std::string method_ = "/bench/" + random_hex(8);
  std::string endpoint_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Exchange> call_;  ///< One that was given up must outlast its operations.
};

class Caller final : public Path {
 public:
  Caller(const std::string& endpoint, const CallSizes& shape)
      : shape_(shape),
        request_(shape.request_bytes),
        method_(endpoint.substr(endpoint.find('/'))),
        stub_(connect(endpoint.substr(0, endpoint.find('/')))) {}
  ~Caller() override { drain(queue_); }

  void ping(std::size_t count) override {
    for (; count > 0; --count) {
      if (shape_.touches_all) write_request(request_, ++stamp_);
      grpc::ClientContext context;
      context.set_deadline(std::chrono::system_clock::now() + 15s);
      grpc::ByteBuffer reply;
      grpc::Status status;
      const auto call = stub_.PrepareUnaryCall(&context, method_, message_of(request_), &queue_);
      call->StartCall();
      call->Finish(&reply, &status, this);
      await(queue_);
      if (!status.ok())
        fail(ErrorCode::unreachable, "a gRPC call failed: {}", status.error_message());
      each_piece(reply, shape_.reply_bytes, [this](ByteView piece, std::size_t /*offset*/) {
        if (shape_.touches_all) read_reply(piece, stamp_);
      });
    }
  }
  void pong(std::size_t /*count*/) override {
    fail(ErrorCode::protocol, "a caller answers no calls");
  }

 private:
  static std::shared_ptr<grpc::Channel> connect(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetMaxReceiveMessageSize(-1);
    return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  }

  CallSizes shape_;
  std::vector<std::byte> request_;
  std::string method_;
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  std::uint8_t stamp_ = 0;
};

class GrpcListener final : public PathListener {
 public:
  GrpcListener(const std::string& address, const CallSizes& shape)
      : server_(std::make_unique<Server>(address, shape)) {}

  [[nodiscard]] std::string endpoint() const override { return server_->endpoint(); }
  std::unique_ptr<Path> accept(const std::string& /*caller*/) override {
    return std::move(server_);
  }

 private:
  std::unique_ptr<Server> server_;
};

class GrpcDialer final : public PathDialer {
 public:
  explicit GrpcDialer(const CallSizes& shape) : shape_(shape) {}

  [[nodiscard]] std::string name() const override { return ""; }
  std::unique_ptr<Path> connect(const std::string& endpoint) override {
    return std::make_unique<Caller>(endpoint, shape_);
  }

 private:
  CallSizes shape_;
};

}  // namespace

std::unique_ptr<PathListener> grpc_listener(const std::string& address, const Terms& terms) {
  return std::make_unique<GrpcListener>(address, terms.shape);
}

std::unique_ptr<PathDialer> grpc_dialer(const Terms& terms) {
  return std::make_unique<GrpcDialer>(terms.shape);
}

std::string grpc_version() { return grpc::Version(); }

}  // namespace fallow::bench
