#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/async_unary_call.h>

#include "common/base/text.hpp"
#include "common/base/thread_loop.hpp"
#include "common/rpc/certificates.hpp"
#include "common/rpc/server.hpp"
#include "common/rpc/server_stream.hpp"
#include "common/rpc/target.hpp"

/// What the two servers' adapters share. Only they include this.
namespace fallow::rpc {

inline std::shared_ptr<grpc::ServerCredentials> tls_from(const std::string& key) {
  const DaemonIdentity identity = make_daemon_identity(key);
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({identity.private_key, identity.certificate});
  return grpc::SslServerCredentials(options);
}

/// Whether a route's callers count against the limits on requests.
enum class Limited { everyone, unless_node };

template <class Service>
class GrpcServer final : public Server {
 public:
  GrpcServer(const ServerOptions& options, grpc::ServerBuilder& builder)
      : authenticator_(options.authenticator),
        mailbox_(options.loop.mailbox()),
        claim_(options.target, authenticator_.is_site()) {
    builder.AddListeningPort(options.target, tls_from(authenticator_.key()), &port_);
    builder.RegisterService(&service_);
    builder.SetMaxReceiveMessageSize(static_cast<int>(options.largest_message));
    // Or a second daemon would silently share the port.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 30'000);
    for (const auto& [name, value] : heartbeat_arguments(options.heartbeat_timeout)) {
      builder.AddChannelArgument(name, value);
    }
    auto queue = builder.AddCompletionQueue();
    queue_ = queue.get();
    server_ = builder.BuildAndStart();
    reactor_ = std::make_unique<Reactor>(std::move(queue));
    if (!server_) fail(ErrorCode::system, "cannot listen at {}", printable(options.target));
    claim_.share();
  }

  ~GrpcServer() override {
    // Shutdown waits for every call to be destroyed, and posted tasks hold some.
    munge_thread_.stop();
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
             Handlers<In> (Owner::*method)(const Caller&, StreamPtr<Out>),
             Limited limited = Limited::everyone) {
    using Core = ServerStream<In, Out>;
    auto stream = std::make_shared<Core>(*reactor_, mailbox_);
    const auto enter = [this, stream, &owner, method](const Caller& caller,
                                                      Authenticator::Permit permit) {
      stream->permit = std::move(permit);
      mailbox_->post([stream, &owner, method, caller] {
        stream->handlers =
            (owner.*method)(caller, std::make_unique<StreamHandle<Out, Core>>(stream));
      });
      stream->start();
    };
    const auto arrived = [=, this, &owner](bool ok) {
      if (!ok) return;
      route(request, owner, method, limited);
      authenticate(stream->context, limited, enter,
                   [stream](const Error& why) { stream->turn_away(why); });
    };
    (service_.*request)(&stream->context, &stream->wire(), queue_, queue_, reactor_->then(arrived));
  }

  template <class In, class Out, class Owner, class Request>
  void route(Request request, Owner& owner,
             void (Owner::*method)(const Caller&, const In&, const Answer<Out>&)) {
    struct Exchange {
      grpc::ServerContext context;
      In question;
      grpc::ServerAsyncResponseWriter<Out> responder{&context};
      Authenticator::Permit permit;
    };
    auto call = std::make_shared<Exchange>();
    const Answer<Out> answer = [this, call](const std::function<Out()>& work_out) {
      Out reply;
      std::optional<Error> error;
      try {
        reply = work_out();
      } catch (const std::exception& failure) {
        error = as_error(failure);
      }
      call->responder.Finish(reply, to_status(error, call->context),
                             reactor_->then([call](bool) {}));
    };
    const auto enter = [=, this, &owner](const Caller& caller, Authenticator::Permit permit) {
      call->permit = std::move(permit);
      mailbox_->post([=, &owner] { (owner.*method)(caller, call->question, answer); });
    };
    const auto refuse = [answer](const Error& why) { answer([&]() -> Out { throw why; }); };
    const auto arrived = [=, this, &owner](bool ok) {
      if (!ok) return;
      route(request, owner, method);
      authenticate(call->context, Limited::everyone, enter, refuse);
    };
    (service_.*request)(&call->context, &call->question, &call->responder, queue_, queue_,
                        reactor_->then(arrived));
  }

 private:
  static constexpr int kMostAuthenticating = 1000;

  /// Runs one of the two. A slow munged holds up the users who wait for it, and nobody else.
  void authenticate(grpc::ServerContext& context, Limited limited,
                    const std::function<void(const Caller&, Authenticator::Permit)>& enter,
                    const std::function<void(const Error&)>& refuse) {
    const auto authorization = metadata(context, kAuthorization);
    const auto check = [=, this, &context] {
      try {
        Caller caller = authenticator_.identify(authorization);
        caller.release = printable(metadata(context, kRelease).value_or("").substr(0, 40));
        const auto spoken = metadata(context, kProtocol);
        check_protocol(spoken, metadata(context, kRelease));
        context.AddInitialMetadata(kProtocol, spoken.value());
        context.AddInitialMetadata(kRelease, FALLOW_VERSION);
        const bool is_node = limited == Limited::unless_node && caller.holds_key;
        enter(caller, is_node ? nullptr : authenticator_.admit(caller.uid, Clock::now()));
      } catch (const Error& refusal) {
        refuse(refusal);
      }
    };
    if (!authenticator_.asks_munge(authorization)) return check();
    if (authenticating_ >= kMostAuthenticating) {
      return refuse(too_busy("too many requests are waiting for the daemon's munged. Try again"));
    }
    ++authenticating_;
    munge_thread_.post([this, check] {
      check();
      --authenticating_;
    });
  }

  Authenticator& authenticator_;
  std::shared_ptr<Mailbox> mailbox_;
  TargetClaim claim_;
  ThreadLoop munge_thread_{"fallow-munge"};
  std::atomic<int> authenticating_{0};
  Service service_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  grpc::ServerCompletionQueue* queue_ = nullptr;
  std::unique_ptr<Reactor> reactor_;
};

}  // namespace fallow::rpc
