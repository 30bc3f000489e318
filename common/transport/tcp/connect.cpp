#include "common/transport/tcp/connect.hpp"

#include <list>

#include "common/base/secret.hpp"
#include "common/net/tcp_socket.hpp"
#include "common/wire/codec.hpp"

namespace fallow::transport::tcp {
namespace {

/// Strangers that connect and say nothing must not keep the client out.
constexpr std::size_t kMostCallers = 64;

/// Whoever listens at the port after the worker has gone knows neither `mask` nor `welcome`.
struct TcpEndpoint {
  std::string host;
  std::uint16_t port = 0;
  std::string mask;
  std::string welcome;

  void fields(auto& visit) { visit(host, port, mask, welcome); }
};

std::string masked(std::string secret, std::string_view mask) {
  secret.resize(mask.size());
  for (std::size_t i = 0; i < mask.size(); ++i) secret[i] = static_cast<char>(secret[i] ^ mask[i]);
  return secret;
}

/// A socket whose handshake is not over.
struct Caller {
  Fd socket;
  std::string heard{};

  /// Returns false if the other end has gone.
  bool hear_up_to(std::size_t size) {
    std::string more(size - heard.size(), '\0');
    const ssize_t count = recv(socket.get(), more.data(), more.size(), MSG_DONTWAIT);
    if (count > 0) heard.append(more, 0, static_cast<std::size_t>(count));
    return count > 0 || (count < 0 && errno == EAGAIN);
  }
  /// A new socket has room for it.
  [[nodiscard]] bool say(std::string_view text) const {
    return send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) == std::ssize(text);
  }
};

class TcpListener final : public Listener {
 public:
  explicit TcpListener(const ListenOptions& options)
      : endpoint_{IpAddress::local(options.address).host(), 0, random_bytes(wire::kSecretBytes),
                  random_bytes(16)},
        hello_(masked(options.secret, endpoint_.mask)) {
    options.ports.take_one([this](std::uint16_t port) {
      socket_ = listen_tcp(IpAddress::parse(endpoint_.host, port).value());
    });
    endpoint_.port = bound_address(socket_.get()).port();
  }

  [[nodiscard]] std::string endpoint() const override { return wire::encode(endpoint_); }

  std::optional<AnyLink> accept(int give_up) override {
    for (;;) {
      std::vector<pollfd> fds{{give_up, POLLIN, 0}, {socket_.get(), POLLIN, 0}};
      for (const Caller& caller : callers_) fds.push_back({caller.socket.get(), POLLIN, 0});
      poll_until(fds, Clock::now() + kForever);
      if (fds[0].revents != 0) return {};
      if (Fd socket = accept_tcp(socket_.get())) {
        if (callers_.size() == kMostCallers) callers_.pop_front();
        callers_.push_back({std::move(socket)});
      }
      if (Fd client = hear_callers()) return std::make_unique<TcpLink>(std::move(client));
    }
  }

 private:
  Fd hear_callers() {
    for (auto caller = callers_.begin(); caller != callers_.end();) {
      if (caller->hear_up_to(hello_.size()) && caller->heard.size() < hello_.size()) {
        ++caller;
        continue;
      }
      Caller done = std::move(*caller);
      caller = callers_.erase(caller);
      if (same_secret(done.heard, hello_) && done.say(endpoint_.welcome))
        return std::move(done.socket);
    }
    return {};
  }

  TcpEndpoint endpoint_;
  std::string hello_;
  Fd socket_;
  std::list<Caller> callers_;
};

}  // namespace

std::unique_ptr<Listener> listen(const ListenOptions& options) {
  return std::make_unique<TcpListener>(options);
}

std::unique_ptr<TcpLink> dial(const std::string& endpoint, const DialContext& context,
                              const Attempt& attempt) {
  const auto worker = wire::decode<TcpEndpoint>(endpoint);
  const auto address = IpAddress::parse(worker.host, worker.port);
  if (!address) fail(ErrorCode::protocol, "the worker's address is malformed");
  const std::string name = address->with_port(worker.port);

  Caller caller{begin_connecting(*address)};
  const auto await = [&](short events) {
    if (!attempt.await(caller.socket.get(), events))
      fail(ErrorCode::unreachable, "the worker at {} does not answer", name);
  };
  await(POLLOUT);
  if (!caller.say(masked(context.secret, worker.mask)))
    fail(ErrorCode::unreachable, "cannot connect to the worker at {}: {}", name, errno_text());
  do await(POLLIN);
  while (caller.hear_up_to(worker.welcome.size()) && caller.heard.size() < worker.welcome.size());
  if (!same_secret(caller.heard, worker.welcome))
    fail(ErrorCode::unauthenticated, "the worker at {} refused the channel", name);
  return std::make_unique<TcpLink>(std::move(caller.socket));
}

}  // namespace fallow::transport::tcp
