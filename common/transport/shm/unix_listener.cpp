#include "common/transport/shm/unix_listener.hpp"

#include <sys/socket.h>

#include "common/base/secret.hpp"
#include "common/wire/codec.hpp"

namespace fallow::transport::shm {
namespace {

/// Strangers that connect and say nothing must not keep the client out.
constexpr std::size_t kMostCallers = 64;

struct UnixEndpoint {
  std::string name;
  std::string greeting;

  void fields(auto& visit) { visit(name, greeting); }
};

}  // namespace

UnixListener::UnixListener(std::string secret)
    : secret_(std::move(secret)),
      name_("fallow-worker-" + random_hex(12)),
      greeting_(random_bytes(16)),
      socket_(PacketSocket::listen(name_)) {}

std::string UnixListener::endpoint() const { return wire::encode(UnixEndpoint{name_, greeting_}); }

std::optional<UnixConnection> UnixListener::accept(int give_up, std::size_t fd_count) {
  for (;;) {
    std::vector<pollfd> fds{{give_up, POLLIN, 0}, {socket_.get(), POLLIN, 0}};
    for (const PacketSocket& caller : callers_) fds.push_back({caller.fd(), POLLIN, 0});
    poll_until(fds, Clock::now() + kForever);
    if (fds[0].revents != 0) return {};
    if (auto connection = hear_callers(fd_count)) return connection;
    if (fds[1].revents != 0) greet_next();
  }
}

std::optional<UnixConnection> UnixListener::hear_callers(std::size_t fd_count) {
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    bool done = true;
    try {
      auto hello = caller->try_receive();
      if (hello && hello->fds.size() == fd_count && same_secret(hello->data, secret_))
        return UnixConnection{std::move(*caller), std::move(hello->fds)};
      done = hello || caller->closed();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::protocol) throw;
    }
    caller = done ? callers_.erase(caller) : std::next(caller);
  }
  return {};
}

void UnixListener::greet_next() {
  Fd fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!fd) return;
  if (callers_.size() == kMostCallers) callers_.pop_front();
  callers_.emplace_back(std::move(fd)).send(greeting_);
}

UnixConnection connect_to_listener(const std::string& endpoint, const std::string& secret,
                                   std::span<const int> fds, const Attempt& attempt) {
  const auto plate = wire::decode<UnixEndpoint>(endpoint);
  PacketSocket socket = PacketSocket::connect(plate.name);
  const auto hear = [&] {
    return attempt.await(socket.fd()) ? socket.try_receive() : std::nullopt;
  };
  const auto greeting = hear();
  if (!greeting || !same_secret(greeting->data, plate.greeting)) {
    fail(ErrorCode::unreachable, "the worker does not answer at its socket");
  }
  socket.send(secret, fds);
  auto welcome = hear();
  if (!welcome) fail(ErrorCode::unauthenticated, "the worker refused the channel");
  return {std::move(socket), std::move(welcome->fds)};
}

}  // namespace fallow::transport::shm
