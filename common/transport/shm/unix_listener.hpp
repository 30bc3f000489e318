#pragma once

#include <list>
#include <optional>

#include "common/net/packet_socket.hpp"
#include "common/transport/attempt.hpp"

/// How two processes of one machine, of which one was told the other's secret, come to share a
/// socket. What they then pass over it is their own matter.
namespace fallow::transport::shm {

/// A socket, and the descriptors that the other end has sent on it.
struct UnixConnection {
  PacketSocket socket;
  std::vector<Fd> fds;
};

class UnixListener {
 public:
  explicit UnixListener(std::string secret);

  [[nodiscard]] std::string endpoint() const;
  /// Waits for a caller with the secret and that many descriptors, who then waits for a packet in
  /// answer. Returns nothing once `give_up` is readable.
  std::optional<UnixConnection> accept(int give_up, std::size_t fd_count);

 private:
  std::optional<UnixConnection> hear_callers(std::size_t fd_count);
  void greet_next();

  std::string secret_;
  std::string name_;
  /// Anyone may take the name of a worker that has died, so the worker says this first.
  std::string greeting_;
  Fd socket_;
  std::list<PacketSocket> callers_;
};

UnixConnection connect_to_listener(const std::string& endpoint, const std::string& secret,
                                   std::span<const int> fds, const Attempt& attempt);

}  // namespace fallow::transport::shm
