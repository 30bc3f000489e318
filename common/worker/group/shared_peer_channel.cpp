// A peer channel within a machine: a ring of slots for each direction, in a memfd that both ends
// map.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "common/worker/group/peer_channel.hpp"

namespace fallow::group {
namespace {

constexpr std::uint32_t kRingSlots = 16;
constexpr std::size_t kRingBody = 16 * kKiB;
/// From here one copy by the kernel beats two through the ring.
constexpr std::size_t kWorthFetching = 32 * kKiB;

/// What one end writes. Some CPUs fetch cache lines in pairs.
struct Ring {
  struct alignas(128) Slot {
    wire::MessageHeader header;
    std::array<std::byte, kRingBody> body;
  };

  alignas(128) std::atomic<std::uint32_t> consumed;  ///< Of the other end's frames.
  alignas(128) std::atomic<std::uint32_t> is_asleep;
  std::atomic<std::uint32_t> cannot_fetch;
  std::array<Slot, kRingSlots> slots;
};

/// 0 if it is in a PID namespace that ours does not see.
pid_t process_at(const PacketSocket& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

class SharedPeerChannel final : public PeerChannel {
 public:
  SharedPeerChannel(Mapping memory, bool is_first, EventFd peers_bell, pid_t peer)
      : PeerChannel({.body = kRingBody, .eager = kWorthFetching - 1}, true),
        memory_(std::move(memory)),
        ours_(reinterpret_cast<Ring*>(memory_.data())[is_first ? 0 : 1]),
        theirs_(reinterpret_cast<Ring*>(memory_.data())[is_first ? 1 : 0]),
        peers_bell_(std::move(peers_bell)),
        peer_(peer) {}

  wire::MessageHeader* compose() override {
    if (sent_ - acknowledged_ == kRingSlots)
      acknowledged_ = theirs_.consumed.load(std::memory_order_acquire);
    return sent_ - acknowledged_ < kRingSlots ? &ours_.slots[sent_ % kRingSlots].header : nullptr;
  }

  void send(std::size_t /*body_bytes*/) override {
    wire::MessageHeader& header = ours_.slots[sent_ % kRingSlots].header;
    std::atomic_ref(header.stamp).store(++sent_, std::memory_order_release);
    wake_peer();
  }

  const wire::MessageHeader* poll() override {
    wire::MessageHeader& header = theirs_.slots[consumed_ % kRingSlots].header;
    const std::uint32_t stamp = std::atomic_ref(header.stamp).load(std::memory_order_acquire);
    return stamp == consumed_ + 1 ? &header : nullptr;
  }

  void consume() override {
    ours_.consumed.store(++consumed_, std::memory_order_release);
    // A sender sleeps for room only when the ring is full.
    if (consumed_ % (kRingSlots / 2) == 0) wake_peer();
  }

  std::optional<Offered> offer(ByteView bytes) override {
    if (bytes.size() < kWorthFetching || theirs_.cannot_fetch != 0) return {};
    return Offered{{reinterpret_cast<std::uintptr_t>(bytes.data())}, nullptr};
  }

  /// Yama, a sandbox or seccomp may forbid it.
  bool begin_fetch(ByteSpan into, wire::Reference from) override {
    // On AMD, the kernel's copy is five times slower to a place just after the source's in its
    // page.
    const auto shift = (reinterpret_cast<std::uintptr_t>(into.data()) - from.address) % (4 * kKiB);
    if (shift > 0 && shift < 32) return false;
    while (!into.empty()) {
      const iovec here{into.data(), into.size()};
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it is another process's.
      const iovec there{reinterpret_cast<void*>(from.address), into.size()};
      const ssize_t count = process_vm_readv(peer_, &here, 1, &there, 1, 0);
      if (count <= 0) {
        ours_.cannot_fetch = 1;
        return false;
      }
      into = into.subspan(static_cast<std::size_t>(count));
      from.address += static_cast<std::size_t>(count);
    }
    return true;
  }
  std::size_t fetch() override { return 0; }

  int arm() override {
    ours_.is_asleep = 1;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return kRingsTheBell;
  }
  void disarm() override { ours_.is_asleep.store(0, std::memory_order_relaxed); }

 private:
  /// Either the peer sees what we wrote before it sleeps, or we see that it sleeps.
  void wake_peer() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (theirs_.is_asleep.load(std::memory_order_relaxed) != 0 &&
        theirs_.is_asleep.exchange(0) != 0) [[unlikely]]
      peers_bell_.raise();
  }

  Mapping memory_;
  Ring& ours_;
  Ring& theirs_;
  EventFd peers_bell_;
  pid_t peer_;
  std::uint32_t sent_ = 0;
  std::uint32_t acknowledged_ = 0;
  std::uint32_t consumed_ = 0;
};

}  // namespace

Fd make_peer_channel_memory() {
  Fd memory = make_memfd("fallow-peer");
  resize_file(memory.get(), 2 * sizeof(Ring));
  add_seals(memory.get(), F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
  return memory;
}

std::unique_ptr<PeerChannel> shared_peer_channel(const Fd& memory, bool has_listened,
                                                 EventFd peers_bell, const PacketSocket& socket) {
  wire::require(file_size(memory.get()) == 2 * sizeof(Ring), "shared memory of the wrong size");
  return std::make_unique<SharedPeerChannel>(
      Mapping::shared(memory.get(), 0, 2 * sizeof(Ring), Mapping::Access::write), has_listened,
      std::move(peers_bell), process_at(socket));
}

}  // namespace fallow::group
