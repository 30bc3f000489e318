#include "common/rpc/client.hpp"

#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <charconv>

#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/rpc/authenticator.hpp"
#include "common/rpc/certificates.hpp"
#include "common/rpc/munge.hpp"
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
      const auto retry = trailers.contains(kRetry) ? Error::Retry::later : Error::Retry::unknown;
      if (code != ErrorCode::unauthenticated) return Error(code, printable(text, "\n"), retry);
      return make_error(code, "the {} at {} refused us: {}", role, printable(target),
                        printable(text));
    }
    if (status.error_code() == grpc::DEADLINE_EXCEEDED) return silent();
    if (text.find("Ssl handshake failed") != std::string::npos &&
        (lower(text).find("wrong version") != std::string::npos ||
         text.find("too long") != std::string::npos))
      return unreachable("what listens there is something else, such as the status page");
    if (text.find("Ssl handshake failed") != std::string::npos) {
      return make_error(ErrorCode::unauthenticated, "the {} at {} is not one that we can trust: {}",
                        role, printable(target), key_advice);
    }
    if (status.error_code() == grpc::UNIMPLEMENTED)
      return unreachable("what listens there is another kind of daemon");
    if (text.find("DNS") != std::string::npos || text.find("resolving") != std::string::npos) {
      return make_error(ErrorCode::unreachable,
                        "no {} answers at {}: its name does not resolve. Add it to DNS or "
                        "/etc/hosts, or use its IP address",
                        role, printable(target));
    }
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
    // The headers go with the first message, which saves the daemon a wake-up.
    context.set_initial_metadata_corked(true);
    silence_ = loop.after(Client::kAnswerWithin, [this] {
      was_silent_ = true;
      context.TryCancel();
    });
  }

  void start(std::unique_ptr<Wire> wire) {
    const std::lock_guard lock(this->mutex_);
    wire_ = std::move(wire);
    wire_->StartCall(nullptr);  // A corked start has no completion.
    this->begin();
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
  std::call_once(once, [] {
    // gRPC's default, c-ares, knows nothing of NIS, LDAP or myhostname. The choice is read as the
    // first channel is made, and is not for workers or other programs to inherit.
    constexpr const char* kResolver = "GRPC_DNS_RESOLVER";
    const bool is_chosen = environment_variable(kResolver).has_value();
    if (!is_chosen) setenv(kResolver, "native", 1);
    with_signals_blocked([] {
      grpc_init();
      // gRPC's event engine lasts as long as any channel, and takes milliseconds to stop.
      [[maybe_unused]] static const auto* const kKept =
          new auto(grpc::CreateChannel("unix:/", grpc::InsecureChannelCredentials()));
    });
    if (!is_chosen) unsetenv(kResolver);
  });
  return std::make_unique<grpc::CompletionQueue>();
}

}  // namespace

class Client::State {
 public:
  State(std::string manager, Credentials credentials, Duration heartbeat_timeout)
      : manager_(std::move(manager)),
        credentials_(std::move(credentials)),
        heartbeat_timeout_(heartbeat_timeout) {
    grpc::SslCredentialsOptions options;
    // With nothing to go by we trust nobody, but still learn whether a daemon is there.
    const std::string key = credentials_.key.empty() ? random_hex(32) : credentials_.key;
    options.pem_root_certs = uses_munge() ? credentials_.certificate : make_authority(key);
    tls_ = grpc::SslCredentials(options);
  }

  [[nodiscard]] Duration heartbeat_timeout() const { return heartbeat_timeout_; }
  [[nodiscard]] const std::string& manager() const { return manager_; }

  template <class Stub, class In, class Out>
  StreamPtr<Out> open(const char* role, const std::string& target, EventLoop& loop,
                      Handlers<In> handlers,
                      std::unique_ptr<grpc::ClientAsyncReaderWriter<Out, In>> (Stub::*prepare)(
                          grpc::ClientContext*, grpc::CompletionQueue*)) {
    constexpr bool kIsNode = std::same_as<Out, v1::NodeReport>;
    auto stream =
        std::make_shared<ClientStream<In, Out>>(reactor_, loop, peer(role, target, kIsNode));
    stream->handlers = std::move(handlers);
    sign(stream->context);
    // A node's stream is all that it has with the manager, and lasts as long as the connection.
    const auto channel = kIsNode ? new_channel(target) : channel_to(target);
    stream->start((Stub(channel).*prepare)(&stream->context, reactor_.queue()));
    return std::make_unique<StreamHandle<Out, ClientStream<In, Out>>>(stream);
  }

  template <class Request, class Reply>
  Reply ask(grpc::Status (v1::Manager::Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
            const Request& request = {}, Duration limit = kAnswerWithin) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + limit);
    sign(context);
    Reply reply;
    const grpc::Status status =
        (v1::Manager::Stub(channel_to(manager_)).*method)(&context, request, &reply);
    if (const auto error = peer("manager", manager_, false).explain(status, context, false))
      throw Error(*error);
    return reply;
  }

 private:
  [[nodiscard]] bool uses_munge() const { return !credentials_.certificate.empty(); }

  [[nodiscard]] Peer peer(const char* role, const std::string& target, bool of_a_node) const {
    const std::string file = quote(credentials_.file);
    if (uses_munge())
      return {role, target,
              file + " is not its cluster's certificate. Copy the one that `fallow keys` made"};
    return {role, target,
            (credentials_.key.empty() ? "there is no key at " + file
                                      : file + " is not its cluster's key") +
                ". Copy the manager's key file there" +
                (of_a_node ? "" : "; or at a site, set `certificate` in client.toml")};
  }

  void sign(grpc::ClientContext& context) const {
    context.AddMetadata(kProtocol, std::to_string(wire::kVersion));
    context.AddMetadata(kRelease, FALLOW_VERSION);
    context.AddMetadata(kAuthorization, uses_munge()
                                            ? "Munge " + make_credential(credentials_.munge_socket)
                                            : "Bearer " + credentials_.key);
  }

  std::shared_ptr<grpc::Channel> channel_to(const std::string& target) {
    const std::lock_guard lock(mutex_);
    // One that has failed would go on refusing calls until its back-off ends, and executors that
    // restart come back at new addresses. A stream keeps its own channel alive.
    const auto is_live = [](const auto& entry) {
      return entry.second->GetState(false) == GRPC_CHANNEL_READY;
    };
    const auto known = channels_.find(target);
    if (known != channels_.end() && is_live(*known)) return known->second;
    if (channels_.size() >= sweep_at_) {
      std::erase_if(channels_, std::not_fn(is_live));
      sweep_at_ = 2 * channels_.size() + 4;
    }
    return channels_[target] = new_channel(target);
  }

  [[nodiscard]] std::shared_ptr<grpc::Channel> new_channel(const std::string& target) const {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    // Login nodes set http_proxy for the outside world.
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    for (const auto& [name, value] : heartbeat_arguments(heartbeat_timeout_))
      arguments.SetInt(name, value);
    arguments.SetSslTargetNameOverride(kDaemonName);
    arguments.SetMaxReceiveMessageSize(limits::kMessage);
    return grpc::CreateCustomChannel(target, tls_, arguments);
  }

  std::string manager_;
  Credentials credentials_;
  Duration heartbeat_timeout_;
  std::shared_ptr<grpc::ChannelCredentials> tls_;
  std::size_t sweep_at_ = 0;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<grpc::Channel>> channels_;
  Reactor reactor_{make_queue()};
};

Client::Client(std::string manager, Credentials credentials, Duration heartbeat_timeout)
    : state_(
          std::make_unique<State>(std::move(manager), std::move(credentials), heartbeat_timeout)) {}

Client::~Client() = default;

const std::string& Client::manager() const { return state_->manager(); }

Duration Client::heartbeat_timeout() const { return state_->heartbeat_timeout(); }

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

void Client::extend(const v1::ExtendRequest& request) {
  state_->ask(&v1::Manager::Stub::Extend, request);
}

void Client::end_lease(const v1::EndLeaseRequest& request) {
  state_->ask(&v1::Manager::Stub::EndLease, request);
}

void Client::drain(const v1::DrainRequest& request) {
  state_->ask(&v1::Manager::Stub::Drain, request);
}

std::string Client::open_page(const v1::OpenPageRequest& request) {
  return state_->ask(&v1::Manager::Stub::OpenPage, request).link();
}

v1::GetUsageReply Client::get_usage(const v1::GetUsageRequest& request) {
  return state_->ask(&v1::Manager::Stub::GetUsage, request, 60s);
}

}  // namespace fallow::rpc
