#include "common/transport/shm/rendezvous.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <list>

#include "common/base/secret.hpp"
#include "common/wire/codec.hpp"

namespace fallow::transport::shm {
namespace {

struct Endpoint {
  std::string name;
  /// Anyone may take the name of a worker that has died, so the worker says this first.
  std::string greeting;

  void fields(auto& visit) { visit(name, greeting); }
};

/// Has the kernel kill this process, and its children, when the client shuts the socket down or
/// dies. That is the fence, and it needs neither the executor nor any code of ours to be running.
void die_with(int socket) {
  const pid_t target = getpgrp() == getpid() ? -getpid() : getpid();
  check_system(fcntl(socket, F_SETOWN, target), "own the lifeline");
  check_system(fcntl(socket, F_SETSIG, SIGKILL), "choose the lifeline's signal");
  check_system(fcntl(socket, F_SETFL, O_ASYNC | O_NONBLOCK), "arm the lifeline");
}

/// A lifeline that a client's death does not break, since we hold its other end too.
struct Trigger : Pinned {
  Trigger() {
    std::tie(armed, handle) = PacketSocket::pair();
    die_with(armed.fd());
  }
  ~Trigger() { fcntl(armed.fd(), F_SETFL, 0); }

  PacketSocket armed;
  PacketSocket handle;
};

class ShmListener final : public Listener {
 public:
  explicit ShmListener(const ListenOptions& options)
      : secret_(options.secret), is_shared_(options.is_shared) {}

  [[nodiscard]] std::string endpoint() const override { return wire::encode(endpoint_); }

  std::optional<AnyLink> accept(int give_up) override {
    for (;;) {
      std::vector<pollfd> fds{{give_up, POLLIN, 0}, {socket_.get(), POLLIN, 0}};
      for (const PacketSocket& caller : callers_) fds.push_back({caller.fd(), POLLIN, 0});
      poll_until(fds, Clock::now() + kForever);
      if (fds[0].revents != 0) return {};
      if (auto link = hear_callers()) return link;
      if (fds[1].revents != 0) greet_next();
    }
  }

 private:
  /// Strangers that connect and say nothing must not keep the client out.
  static constexpr std::size_t kMostCallers = 64;

  std::optional<AnyLink> hear_callers() {
    for (auto caller = callers_.begin(); caller != callers_.end();) {
      bool done = true;
      try {
        auto hello = caller->try_receive();
        if (hello && hello->fds.size() == 3 && same_secret(hello->data, secret_)) {
          return (is_shared_ ? admit_one_of_many : admit)(std::move(*caller), hello->fds);
        }
        done = hello || caller->closed();
      } catch (const Error& error) {
        if (error.code() != ErrorCode::protocol) throw;
      }
      caller = done ? callers_.erase(caller) : std::next(caller);
    }
    return {};
  }

  void greet_next() {
    Fd fd(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!fd) return;
    if (callers_.size() == kMostCallers) callers_.pop_front();
    callers_.emplace_back(std::move(fd)).send(endpoint_.greeting);
  }

  static AnyLink admit(PacketSocket client, std::vector<Fd>& fds) {
    die_with(client.fd());
    if (!client.send("welcome")) throw LinkBroken("the client has gone");
    return std::make_unique<ShmLink>(ShmLink::End::worker, fds[0], EventFd(std::move(fds[1])),
                                     std::move(client), std::move(fds[2]));
  }

  static AnyLink admit_one_of_many(PacketSocket client, std::vector<Fd>& fds) {
    const auto trigger = std::make_shared<Trigger>();
    EventFd bell;
    if (!client.send("welcome", std::array{bell.get(), trigger->handle.fd()}))
      throw LinkBroken("the client has gone");
    auto link = std::make_unique<ShmLink>(ShmLink::End::worker, fds[0], std::move(bell),
                                          std::move(client), std::move(fds[2]));
    link->share(EventFd(std::move(fds[1])), {trigger, &trigger->handle});
    return link;
  }

  std::string secret_;
  bool is_shared_;
  Endpoint endpoint_{"fallow-worker-" + random_hex(12), random_bytes(16)};
  Fd socket_ = PacketSocket::listen(endpoint_.name);
  std::list<PacketSocket> callers_;
};

}  // namespace

std::unique_ptr<Listener> listen(const ListenOptions& options) {
  return std::make_unique<ShmListener>(options);
}

std::unique_ptr<ShmLink> dial(const std::string& endpoint, const DialContext& context,
                              const Attempt& attempt) {
  const auto worker = wire::decode<Endpoint>(endpoint);
  PacketSocket socket = PacketSocket::connect(worker.name);
  const Fd memory = ShmLink::make_memory();
  EventFd bell;

  const auto hear = [&] {
    return attempt.await(socket.fd()) ? socket.try_receive() : std::nullopt;
  };
  const auto greeting = hear();
  if (!greeting || !same_secret(greeting->data, worker.greeting)) {
    fail(ErrorCode::unreachable, "the worker does not answer at its socket");
  }
  socket.send(context.secret, std::array{memory.get(), bell.get(), context.arena->fd()});
  auto welcome = hear();
  if (!welcome) fail(ErrorCode::unauthenticated, "the worker refused the channel");
  auto link = std::make_unique<ShmLink>(ShmLink::End::client, memory, std::move(bell),
                                        std::move(socket), Fd());
  if (welcome->fds.size() == 2) {
    link->share(EventFd(std::move(welcome->fds[0])),
                std::make_shared<PacketSocket>(std::move(welcome->fds[1])));
  }
  return link;
}

}  // namespace fallow::transport::shm
