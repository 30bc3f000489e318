#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "common/net/packet_socket.hpp"
#include "common/transport/arena.hpp"
#include "common/transport/link.hpp"

namespace fallow::transport::shm {

/// A link through a memfd that both ends map.
///
/// A request and its reply use the same head, so a call moves one cache line there and back. With
/// a line for each direction it would move two.
class ShmLink : NonMovable {
 public:
  static constexpr bool kSharesMemory = true;
  static constexpr int kBlindPolls = 64;
  static constexpr RingLayout kLayout = kRingLayouts[0];

  enum class End { client, worker };

  /// Makes the memfd that both ends pass to the constructor.
  static Fd make_memory();

  /// The worker must have arranged to die when `lifeline` is shut down. It alone passes `arena`.
  ShmLink(End end, const Fd& memory, EventFd bell, PacketSocket lifeline, Fd arena);

  /// For a worker with several clients. It waits on bells too, so each end needs its own; and it
  /// dies only if a client sends through `trigger`.
  void share(EventFd peers_bell, std::shared_ptr<PacketSocket> trigger) {
    peers_bell_ = std::move(peers_bell);
    trigger_ = std::move(trigger);
  }

  [[nodiscard]] static const RingLayout& layout() { return kLayout; }

  wire::Head& compose(unsigned slot) { return head(slot); }
  std::byte* outbox(unsigned slot) { return outgoing_ + kLayout.offset(slot); }
  void send(unsigned slot, std::size_t /*body_bytes*/) {
    std::atomic_ref(head(slot).stamp).store(++stamps_[slot], std::memory_order_release);
    // Either the peer sees the frame before it sleeps, or we see that it sleeps.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (peer_->load(std::memory_order_relaxed) != kAwake) [[unlikely]] {
      wake_peer();
    }
  }
  void flush() {}

  const wire::Head* poll(unsigned slot) {
    wire::Head& frame = head(slot);
    const auto stamp = std::atomic_ref(frame.stamp).load(std::memory_order_acquire);
    return stamp == stamps_[slot] + 1 ? &frame : nullptr;
  }
  [[nodiscard]] const std::byte* inbox(unsigned slot) const {
    return incoming_ + kLayout.offset(slot);
  }
  void consume(unsigned slot) { ++stamps_[slot]; }

  void sleep(unsigned slot, Duration timeout);
  int arm();
  void interrupt();
  void fence();

  /// At the client: how the worker reaches `bytes`.
  static std::optional<wire::Reference> expose(const Pool& pool, const std::byte* bytes) {
    pool.commit();
    return wire::Reference{pool.file_offset + static_cast<std::size_t>(bytes - pool.bytes.data())};
  }

  /// At the worker: the client's own memory. Input comes from a read-only view.
  const std::byte* input_at(wire::Reference where, std::size_t size) {
    return view_of(where, size).read_only.data() + where.address;
  }
  std::byte* room_at(wire::Reference where, std::size_t size) {
    return view_of(where, size).writable.data() + where.address;
  }
  /// Unmaps the views that the arena outgrew. Nothing from before may be in use.
  void drop_old_views() {
    if (!old_views_.empty()) old_views_.clear();
  }

 private:
  // How an end waits.
  static constexpr std::uint32_t kAwake = 0;
  static constexpr std::uint32_t kOnFutex = 1;
  static constexpr std::uint32_t kOnBell = 2;

  struct View {
    Mapping read_only;
    Mapping writable;
  };

  wire::Head& head(unsigned slot) {
    return *reinterpret_cast<wire::Head*>(heads_ + kLayout.offset(slot));
  }
  const View& view_of(wire::Reference where, std::size_t size) {
    if (!holds(view_.writable.size(), where, size)) widen_view(where, size);
    return view_;
  }
  static bool holds(std::size_t total, wire::Reference where, std::size_t size) {
    return where.address <= total && size <= total - where.address;
  }
  void widen_view(wire::Reference where, std::size_t size);
  void wake_peer();

  Mapping memory_;
  std::byte* heads_;
  std::byte* incoming_;
  std::byte* outgoing_;
  std::atomic<std::uint32_t>* self_;
  std::atomic<std::uint32_t>* peer_;
  /// How many frames each slot has carried, in both directions together.
  std::array<std::uint32_t, kLayout.slots + 1> stamps_{};
  std::atomic<bool> interrupted_{false};
  EventFd bell_;
  std::optional<EventFd> peers_bell_;
  std::shared_ptr<PacketSocket> trigger_;
  PacketSocket lifeline_;
  Fd arena_;
  View view_;
  std::vector<View> old_views_;
};

static_assert(Link<ShmLink>);

}  // namespace fallow::transport::shm
