#include "common/transport/peering.hpp"

namespace fallow::transport {

std::optional<Contact> await_peer(const std::string& transport, const ListenOptions& options,
                                  std::span<const int> fds, int give_up,
                                  const std::function<void(const std::string&)>& announce) {
  if (transport == "shm") {
    shm::Doorway doorway(options.secret);
    announce(doorway.endpoint());
    auto meeting = doorway.accept(give_up, 1);
    if (!meeting) return {};
    if (!meeting->socket.send("welcome", fds)) throw LinkBroken("the other end has gone");
    return std::move(*meeting);
  }
  const auto listener = listen(transport, options);
  announce(listener->endpoint());
  auto link = listener->accept(give_up);
  if (!link) return {};
  return std::get<std::unique_ptr<NetworkLink>>(std::move(*link));
}

Contact dial_peer(const std::string& transport, const std::string& endpoint, DialContext& context,
                  int fd, const Attempt& attempt) {
  if (transport == "shm") return shm::knock(endpoint, context.secret, std::array{fd}, attempt);
  return std::get<std::unique_ptr<NetworkLink>>(dial(transport, endpoint, context, attempt));
}

}  // namespace fallow::transport
