#include "common/rpc/client.hpp"

#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <charconv>

#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/rpc/reactor.hpp"
#include "common/wire/frame.hpp"
#include "common/wire/limits.hpp"
#include "fallow/v1/executor.grpc.pb.h"
#include "fallow/v1/manager.grpc.pb.h"

namespace fallow::rpc {
namespace {

/// Whom a call goes to, for its errors.
struct Peer {
  std::string role;
  std::string target;
  std::string key_advice;

  [[nodiscard]] Error unreachable(std::string_view why) const {
    return make_error(ErrorCode::unreachable, "no {} answers at {}: {}. {}", role,
                      printable(target), printable(why),
                      role == "manager" ? "Start fallow-manager, or correct its address"
                                        : "Check the node's network.address, and any firewall");
  }

  [[nodiscard]] Error silent() const {
    return unreachable("nothing came in " + format_duration(Client::kAnswerWithin));
  }

  [[nodiscard]] std::optional<Error> explain(const grpc::Status& status,
                                             const grpc::ClientContext& context,
                                             bool was_heard) const {
    if (status.ok()) return {};
    const std::string& text = status.error_message();
    const auto& trailers = context.GetServerTrailingMetadata();
    if (const auto found = trailers.find(kErrorCode); found != trailers.end()) {
      int number = static_cast<int>(ErrorCode::protocol);
      std::from_chars(found->second.begin(), found->second.end(), number);
      const auto code = static_cast<ErrorCode>(number);
      if (code != ErrorCode::unauthenticated) return Error(code, printable(text, "\n"));
      return make_error(code, "the {} at {} refused us: {}. {}", role, printable(target),
                        printable(text), key_advice);
    }
    if (status.error_code() == grpc::DEADLINE_EXCEEDED) return silent();
    // gRPC nests the cause at the end of a long chain.
    const std::size_t cut = text.rfind(": ");
    const std::string cause = cut == std::string::npos ? text : text.substr(cut + 2);
    if (!was_heard) return unreachable(cause.empty() ? "it is not Fallow's" : cause);
    return make_error(ErrorCode::unreachable, "the connection to the {} at {} broke ({})", role,
                      printable(target), printable(cause));
  }
};

template <class In, class Out>
class ClientStream final : public Duplex<In, Out, grpc::ClientAsyncReaderWriter<Out, In>> {
 public:
  using Wire = grpc::ClientAsyncReaderWriter<Out, In>;

  ClientStream(Reactor& reactor, EventLoop& loop, Peer peer)
      : Duplex<In, Out, Wire>(reactor, loop.mailbox()), peer_(std::move(peer)) {
    silence_ = loop.after(Client::kAnswerWithin, [this] {
      was_silent_ = true;
      context.TryCancel();
    });
  }

  void start(std::unique_ptr<Wire> wire) {
    const std::lock_guard lock(this->mutex_);
    wire_ = std::move(wire);
    wire_->StartCall(this->then([this](bool ok) { ok ? this->begin() : after_last_read(); }));
  }

  void abandon() override {
    silence_ = {};
    context.TryCancel();
  }

  grpc::ClientContext context;

 private:
  Wire& wire() override { return *wire_; }

  void deliver(In& message) override {
    silence_ = {};
    was_heard_ = true;
    this->handlers.on_message(message);
  }

  void after_last_read() override {
    wire_->Finish(&status_, this->then([this](bool /*ok*/) {
      this->post_end(was_silent_ ? peer_.silent() : peer_.explain(status_, context, was_heard_));
    }));
  }

  void after_last_write(const std::optional<Error>& /*error*/) override {
    wire_->WritesDone(this->then([](bool /*ok*/) {}));
  }

  Peer peer_;
  std::unique_ptr<Wire> wire_;
  grpc::Status status_;
  Subscription silence_;
  std::atomic<bool> was_silent_{false};
  std::atomic<bool> was_heard_{false};
};

std::unique_ptr<grpc::CompletionQueue> make_queue() {
  // Never undone: gRPC's shutdown is slow, and races with the program's exit.
  static std::once_flag once;
  std::call_once(once, [] { with_signals_blocked(grpc_init); });
  return std::make_unique<grpc::CompletionQueue>();
}

}  // namespace

class Client::State {
 public:
  State(std::string manager, Credentials credentials)
      : manager_(std::move(manager)), credentials_(std::move(credentials)) {}

  [[nodiscard]] const std::string& manager() const { return manager_; }

  template <class Stub, class In, class Out>
  StreamPtr<Out> open(const char* role, const std::string& target, EventLoop& loop,
                      Handlers<In> handlers,
                      std::unique_ptr<grpc::ClientAsyncReaderWriter<Out, In>> (Stub::*prepare)(
                          grpc::ClientContext*, grpc::CompletionQueue*)) {
    auto stream = std::make_shared<ClientStream<In, Out>>(reactor_, loop, peer(role, target));
    stream->handlers = std::move(handlers);
    sign(stream->context);
    stream->start((Stub(channel_to(target)).*prepare)(&stream->context, reactor_.queue()));
    return std::make_unique<StreamHandle<Out, ClientStream<In, Out>>>(stream);
  }

  template <class Request, class Reply>
  Reply ask(grpc::Status (v1::Manager::Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
            const Request& request = {}) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kAnswerWithin);
    sign(context);
    Reply reply;
    const grpc::Status status =
        (v1::Manager::Stub(channel_to(manager_)).*method)(&context, request, &reply);
    if (const auto error = peer("manager", manager_).explain(status, context, false))
      throw Error(*error);
    return reply;
  }

 private:
  [[nodiscard]] Peer peer(const char* role, const std::string& target) const {
    return {role, target,
            fmt::format("{} {}: copy the manager's key file there, or say where it is",
                        credentials_.key.empty() ? "There is no key at" : "Ours is from",
                        quote(credentials_.key_file))};
  }

  void sign(grpc::ClientContext& context) const {
    context.AddMetadata(kProtocol, std::to_string(wire::kVersion));
    if (!credentials_.key.empty())
      context.AddMetadata(kAuthorization, "Bearer " + credentials_.key);
  }

  std::shared_ptr<grpc::Channel> channel_to(const std::string& target) {
    const std::lock_guard lock(mutex_);
    auto& channel = channels_[target];
    // One that has failed would go on refusing calls until its back-off ends.
    if (channel && channel->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE) return channel;
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    // Login nodes set http_proxy for the outside world.
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingEveryMs);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    arguments.SetMaxReceiveMessageSize(limits::kMessage);
    channel = grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
    return channel;
  }

  std::string manager_;
  Credentials credentials_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<grpc::Channel>> channels_;
  Reactor reactor_{make_queue()};
};

Client::Client(std::string manager, Credentials credentials)
    : state_(std::make_unique<State>(std::move(manager), std::move(credentials))) {}

Client::~Client() = default;

const std::string& Client::manager() const { return state_->manager(); }

StreamPtr<v1::LeaseRequest> Client::acquire(EventLoop& loop, Handlers<v1::LeaseEvent> handlers) {
  return state_->open("manager", manager(), loop, std::move(handlers),
                      &v1::Manager::Stub::PrepareAsyncAcquire);
}

StreamPtr<v1::NodeReport> Client::attach(EventLoop& loop, Handlers<v1::NodeOrder> handlers) {
  return state_->open("manager", manager(), loop, std::move(handlers),
                      &v1::Manager::Stub::PrepareAsyncAttach);
}

StreamPtr<v1::HostRequest> Client::host(const std::string& executor, EventLoop& loop,
                                        Handlers<v1::HostEvent> handlers) {
  return state_->open("executor", executor, loop, std::move(handlers),
                      &v1::Executor::Stub::PrepareAsyncHost);
}

v1::ListNodesReply Client::list_nodes() { return state_->ask(&v1::Manager::Stub::ListNodes); }

v1::ListLeasesReply Client::list_leases() { return state_->ask(&v1::Manager::Stub::ListLeases); }

}  // namespace fallow::rpc
