#pragma once

#include "common/transport/registry.hpp"
#include "common/transport/shm/unix_listener.hpp"

/// How two processes, neither of which is the other's client, come to hold the two ends of a link.
namespace fallow::transport {

/// Over shared memory it is only the descriptors that the other end has given.
using PeerConnection =
    std::variant<shm::UnixConnection, std::unique_ptr<RdmaLink>, std::unique_ptr<tcp::Connection>>;

/// Listens, has `announce` pass the endpoint on, and waits. Returns nothing once `give_up` is
/// readable. Over shared memory the caller gives one descriptor, and is given `fds`.
std::optional<PeerConnection> await_peer(const std::string& transport, const ListenOptions& options,
                                         std::span<const int> fds, int give_up,
                                         const std::function<void(const std::string&)>& announce);

PeerConnection dial_peer(const std::string& transport, const std::string& endpoint,
                         DialContext& context, int fd, const Attempt& attempt);

}  // namespace fallow::transport
