#pragma once

#include <atomic>

#include "common/base/handle.hpp"
#include "common/net/packet_socket.hpp"
#include "common/net/port_range.hpp"
#include "common/wire/signaling.hpp"

namespace fallow::post {

/// What the executor gives a worker, for it to be reached by others than its client.
struct Premises {
  PacketSocket socket;
  std::atomic<std::uint32_t>* notes = nullptr;  ///< See WorkerPage.
  std::string address;
  PortRange ports;
};

/// A worker's end of the way to its client by which links are arranged. One thread takes from it at
/// a time, and any may send or ring.
class Post : Pinned {
 public:
  explicit Post(Premises premises) : premises_(std::move(premises)) {}

  [[nodiscard]] const Premises& premises() const { return premises_; }

  [[nodiscard]] bool has_news() const {
    return premises_.notes->load(std::memory_order_relaxed) != seen_;
  }
  /// Returns nothing once every note has been taken.
  std::optional<wire::ClientNote> take();
  void send(const wire::WorkerNote& note) const { premises_.socket.send(wire::encode(note)); }
  [[nodiscard]] bool is_closed() const { return premises_.socket.closed(); }

  /// Makes news that is no note.
  void ring() const;
  /// It ends a `wait`, and other processes may be given it.
  [[nodiscard]] int bell() const { return bell_.get(); }
  /// Returns when a note comes, the bell rings or one of `fds` is readable. It adds to them.
  void wait(std::vector<pollfd>& fds, Duration most);

 private:
  Premises premises_;
  std::uint32_t seen_ = 0;
  EventFd bell_;
};

}  // namespace fallow::post
