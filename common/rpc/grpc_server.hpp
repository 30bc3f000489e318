#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>

#include "common/base/text.hpp"
#include "common/rpc/reactor.hpp"
#include "common/rpc/server.hpp"
#include "common/rpc/target.hpp"
#include "common/wire/limits.hpp"

/// What the two servers' adapters share. Only they include this.
namespace fallow::rpc {

inline std::optional<std::string> metadata(const grpc::ServerContextBase& context,
                                           const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return std::string(found->second.data(), found->second.size());
}

/// Our own code goes in the trailers; gRPC's is the nearest, for other clients.
inline grpc::Status to_status(const std::optional<Error>& error, grpc::ServerContext& context) {
  if (!error) return grpc::Status::OK;
  context.AddTrailingMetadata(kErrorCode, std::to_string(static_cast<int>(error->code())));
  const auto code = [&] {
    switch (error->code()) {
      case ErrorCode::unauthenticated: return grpc::UNAUTHENTICATED;
      case ErrorCode::invalid_argument:
      case ErrorCode::protocol: return grpc::INVALID_ARGUMENT;
      case ErrorCode::no_capacity:
      case ErrorCode::limit_exceeded: return grpc::RESOURCE_EXHAUSTED;
      case ErrorCode::system: return grpc::INTERNAL;
      default: return grpc::FAILED_PRECONDITION;
    }
  }();
  // Trailers hold 8 KiB, and a byte may take three there.
  return {code, std::string(error->what()).substr(0, 2000)};
}

template <class In, class Out>
class ServerStream final : public Duplex<In, Out, grpc::ServerAsyncReaderWriter<Out, In>> {
 public:
  using Wire = grpc::ServerAsyncReaderWriter<Out, In>;
  using Duplex<In, Out, Wire>::Duplex;

  void start() {
    const std::lock_guard lock(this->mutex_);
    this->begin();
  }
  /// Ends it without reading a byte.
  void turn_away(const Error& error) { after_last_write(error); }
  void abandon() override { this->close({}); }
  Wire& wire() override { return wire_; }

  grpc::ServerContext context;

 private:
  void deliver(In& message) override {
    try {
      this->handlers.on_message(message);
    } catch (const std::exception& failure) {
      // One client's bad request must not take the daemon down.
      const Error error = as_error(failure);
      this->close(error);
      if (!std::exchange(this->muted, true)) this->handlers.on_end(error);
    }
  }

  void after_last_read() override { this->post_end({}); }
  void after_last_write(const std::optional<Error>& error) override {
    wire_.Finish(to_status(error, context), this->then([](bool /*ok*/) {}));
  }

  Wire wire_{&context};
};

template <class Service>
class GrpcServer final : public Server {
 public:
  GrpcServer(const ServerOptions& options, grpc::ServerBuilder& builder)
      : gate_(options.gate), mailbox_(options.loop.mailbox()), claim_(options.target) {
    builder.AddListeningPort(options.target, grpc::InsecureServerCredentials(), &port_);
    builder.RegisterService(&service_);
    builder.SetMaxReceiveMessageSize(limits::kMessage);
    // Or a second daemon would silently share the port.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingEveryMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    auto queue = builder.AddCompletionQueue();
    queue_ = queue.get();
    server_ = builder.BuildAndStart();
    reactor_ = std::make_unique<Reactor>(std::move(queue));
    if (!server_) fail(ErrorCode::system, "cannot listen at {}", printable(options.target));
  }

  ~GrpcServer() override {
    // Shutdown waits for every call to be destroyed, and posted tasks hold some.
    mailbox_->close();
    server_->Shutdown(std::chrono::system_clock::now() + 50ms);
  }

  [[nodiscard]] std::uint16_t port() const override { return static_cast<std::uint16_t>(port_); }

  void report_healthy(const std::string& service) {
    server_->GetHealthCheckService()->SetServingStatus(service, true);
  }

  /// `request` is the generated RequestNAME.
  template <class In, class Out, class Owner, class Request>
  void route(Request request, Owner& owner,
             Handlers<In> (Owner::*method)(const Caller&, StreamPtr<Out>)) {
    using Core = ServerStream<In, Out>;
    auto stream = std::make_shared<Core>(*reactor_, mailbox_);
    const auto arrived = [=, this, &owner](bool ok) {
      if (!ok) return;
      route(request, owner, method);
      try {
        mailbox_->post([stream, &owner, method, caller = admit(stream->context)] {
          stream->handlers =
              (owner.*method)(caller, std::make_unique<StreamHandle<Out, Core>>(stream));
        });
        stream->start();
      } catch (const Error& refusal) {
        stream->turn_away(refusal);
      }
    };
    (service_.*request)(&stream->context, &stream->wire(), queue_, queue_, reactor_->then(arrived));
  }

  template <class In, class Out, class Owner, class Request>
  void route(Request request, Owner& owner, Out (Owner::*method)(const Caller&, const In&)) {
    struct Exchange {
      grpc::ServerContext context;
      In question;
      grpc::ServerAsyncResponseWriter<Out> responder{&context};
    };
    auto call = std::make_shared<Exchange>();
    const auto answer = [this, call, &owner, method] {
      Out reply;
      std::optional<Error> error;
      try {
        reply = (owner.*method)(admit(call->context), call->question);
      } catch (const std::exception& failure) {
        error = as_error(failure);
      }
      call->responder.Finish(reply, to_status(error, call->context),
                             reactor_->then([call](bool) {}));
    };
    const auto arrived = [=, this, &owner](bool ok) {
      if (!ok) return;
      route(request, owner, method);
      mailbox_->post(answer);
    };
    (service_.*request)(&call->context, &call->question, &call->responder, queue_, queue_,
                        reactor_->then(arrived));
  }

 private:
  Caller admit(const grpc::ServerContext& context) const {
    Caller caller = gate_.identify(metadata(context, kAuthorization));
    Gate::check_version(metadata(context, kProtocol));
    return caller;
  }

  const Gate& gate_;
  std::shared_ptr<Mailbox> mailbox_;
  TargetClaim claim_;
  Service service_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  grpc::ServerCompletionQueue* queue_ = nullptr;
  std::unique_ptr<Reactor> reactor_;
};

}  // namespace fallow::rpc
