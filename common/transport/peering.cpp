#include "common/transport/peering.hpp"

namespace fallow::transport {
namespace {

PeerConnection over_network(AnyLink link) {
  if (auto* over_tcp = std::get_if<std::unique_ptr<tcp::TcpLink>>(&link))
    return std::move(**over_tcp).release();
  return std::get<std::unique_ptr<RdmaLink>>(std::move(link));
}

}  // namespace

std::optional<PeerConnection> await_peer(const std::string& transport, const ListenOptions& options,
                                         std::span<const int> fds, int give_up,
                                         const std::function<void(const std::string&)>& announce) {
  if (find(transport).shares_memory) {
    shm::UnixListener listener(options.secret);
    announce(listener.endpoint());
    auto connection = listener.accept(give_up, 1);
    if (!connection) return {};
    if (!connection->socket.send("welcome", fds)) throw LinkBroken("the other end has gone");
    return std::move(*connection);
  }
  const auto listener = listen(transport, options);
  announce(listener->endpoint());
  auto link = listener->accept(give_up);
  if (!link) return {};
  return over_network(std::move(*link));
}

PeerConnection dial_peer(const std::string& transport, const std::string& endpoint,
                         DialContext& context, int fd, const Attempt& attempt) {
  if (find(transport).shares_memory)
    return shm::connect_to_listener(endpoint, context.secret, std::array{fd}, attempt);
  return over_network(dial(transport, endpoint, context, attempt));
}

}  // namespace fallow::transport
