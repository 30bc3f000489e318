#include "common/transport/shm/connect.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "common/transport/shm/unix_listener.hpp"

namespace fallow::transport::shm {
namespace {

/// Has the kernel kill this process, and its children, when the client shuts the socket down or
/// dies. That is the fence, and it needs neither the executor nor any code of ours to be running.
void die_with(int socket) { signal_on_input(socket, SIGKILL); }

/// A lifeline that a client's death does not break, since we hold its other end too.
struct Trigger : NonMovable {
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
      : listener_(options.secret), is_shared_(options.is_shared) {}

  [[nodiscard]] std::string endpoint() const override { return listener_.endpoint(); }

  std::optional<AnyLink> accept(int give_up) override {
    auto client = listener_.accept(give_up, 3);
    if (!client) return {};
    return (is_shared_ ? admit_one_of_many : admit)(std::move(client->socket), client->fds);
  }

 private:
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

  UnixListener listener_;
  bool is_shared_;
};

}  // namespace

std::unique_ptr<Listener> listen(const ListenOptions& options) {
  return std::make_unique<ShmListener>(options);
}

std::unique_ptr<ShmLink> dial(const std::string& endpoint, const DialContext& context,
                              const Attempt& attempt) {
  const Fd memory = ShmLink::make_memory();
  EventFd bell;
  UnixConnection worker = connect_to_listener(
      endpoint, context.secret, std::array{memory.get(), bell.get(), context.arena->fd()}, attempt);
  auto link = std::make_unique<ShmLink>(ShmLink::End::client, memory, std::move(bell),
                                        std::move(worker.socket), Fd());
  if (worker.fds.size() == 2) {
    link->share(EventFd(std::move(worker.fds[0])),
                std::make_shared<PacketSocket>(std::move(worker.fds[1])));
  }
  return link;
}

}  // namespace fallow::transport::shm
