#pragma once

#include <atomic>

#include "common/base/handle.hpp"
#include "common/net/packet_socket.hpp"
#include "common/net/port_range.hpp"
#include "common/net/rdma_settings.hpp"
#include "common/wire/signaling.hpp"

namespace fallow::transport {

/// What the executor gives a worker, for it to be reached by others than its client.
struct SignalingEndpoint {
  PacketSocket socket;
  std::atomic<std::uint32_t>* signals = nullptr;  ///< See WorkerPage.
  std::string address;
  PortRange ports;
  RdmaSettings rdma{};
};

/// A worker's end of the way to its client by which links are arranged. One thread takes from it at
/// a time, and any may send or ring.
class SignalingChannel : NonMovable {
 public:
  explicit SignalingChannel(SignalingEndpoint endpoint) : endpoint_(std::move(endpoint)) {}

  [[nodiscard]] const SignalingEndpoint& endpoint() const { return endpoint_; }

  [[nodiscard]] bool has_pending() const {
    return endpoint_.signals->load(std::memory_order_relaxed) != seen_;
  }
  /// Returns nothing once every signal has been taken.
  std::optional<wire::ClientSignal> take();
  void send(const wire::WorkerSignal& signal) const { endpoint_.socket.send(wire::encode(signal)); }
  [[nodiscard]] bool is_closed() const { return inbox().closed(); }

  /// Lets another thread hear the client from now on, even while the worker is busy. This channel
  /// then has only the signals that are sent to the socket that it returns.
  PacketSocket divert();

  /// Makes news that is no signal.
  void wake() const;
  /// It ends a `wait`, and other processes may be given it.
  [[nodiscard]] int wake_fd() const { return bell_.get(); }
  /// Returns when a signal comes, the bell rings or one of `fds` is readable. It adds to them.
  void wait(std::vector<pollfd>& fds, Duration most);

 private:
  [[nodiscard]] const PacketSocket& inbox() const {
    return diverted_ ? *diverted_ : endpoint_.socket;
  }

  SignalingEndpoint endpoint_;
  std::optional<PacketSocket> diverted_;
  std::uint32_t seen_ = 0;
  EventFd bell_;
};

}  // namespace fallow::transport
