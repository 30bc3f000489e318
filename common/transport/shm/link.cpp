#include "common/transport/shm/link.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "common/base/futex.hpp"

namespace fallow::transport::shm {
namespace {

// Each end's waiting word has two cache lines to itself, since some CPUs fetch them in pairs.
constexpr std::size_t kWordSpace = 128;
constexpr std::size_t kSlotsStart = 2 * kWordSpace;
constexpr std::size_t kMemoryBytes = kSlotsStart + ShmLink::kLayout.total_bytes();

Mapping map_memory(const Fd& memory) {
  if (file_size(memory.get()) != kMemoryBytes) {
    fail(ErrorCode::protocol, "the peer's shared memory has the wrong size");
  }
  return Mapping::shared(memory.get(), 0, kMemoryBytes, Mapping::Access::write);
}

std::byte* bodies(const Mapping& memory, bool first) {
  return memory.data() + kSlotsStart + wire::kHeadBytes +
         (first ? 0 : ShmLink::kLayout.side_bytes());
}

std::atomic<std::uint32_t>* word(const Mapping& memory, bool first) {
  return reinterpret_cast<std::atomic<std::uint32_t>*>(memory.data() + (first ? 0 : kWordSpace));
}

}  // namespace

Fd ShmLink::make_memory() {
  Fd memory = make_memfd("fallow-channel");
  resize_file(memory.get(), kMemoryBytes);
  add_seals(memory.get(), F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
  return memory;
}

ShmLink::ShmLink(End end, const Fd& memory, EventFd bell, PacketSocket lifeline, Fd arena)
    : memory_(map_memory(memory)),
      heads_(memory_.data() + kSlotsStart),
      incoming_(bodies(memory_, end == End::worker)),
      outgoing_(bodies(memory_, end == End::client)),
      self_(word(memory_, end == End::client)),
      peer_(word(memory_, end == End::worker)),
      bell_(std::move(bell)),
      lifeline_(std::move(lifeline)),
      arena_(std::move(arena)) {}

void ShmLink::sleep(unsigned slot, Duration timeout) {
  self_->store(kOnFutex);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (poll(slot) == nullptr && !interrupted_) futex_wait(*self_, kOnFutex, timeout);
  self_->store(kAwake, std::memory_order_relaxed);
}

int ShmLink::arm() {
  bell_.clear();
  self_->store(kOnBell);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return bell_.get();
}

void ShmLink::wake_peer() {
  const std::uint32_t how = peer_->exchange(kAwake);
  if (how == kOnFutex) futex_wake(peer_);
  if (how == kOnBell) (peers_bell_ ? *peers_bell_ : bell_).raise();
}

void ShmLink::interrupt() {
  interrupted_ = true;
  self_->store(kAwake);
  futex_wake(self_);
}

void ShmLink::fence() {
  // The kernel sends the worker SIGKILL before this returns, and hangs up once it has exited.
  // One that is stuck in the kernel past the deadline can never run its own code again.
  if (trigger_) {
    (void)trigger_->try_send("!");
  } else {
    shutdown(lifeline_.fd(), SHUT_WR);
  }
  pollfd hang_up{lifeline_.fd(), 0, 0};
  poll_until({&hang_up, 1}, Clock::now() + 3s);
}

void ShmLink::widen_view(wire::Reference where, std::size_t size) {
  const std::size_t total = file_size(arena_.get());
  if (!holds(total, where, size)) {
    fail(ErrorCode::protocol, "the client named memory outside its buffers");
  }
  View wider{Mapping::shared(arena_.get(), 0, total, Mapping::Access::read),
             Mapping::shared(arena_.get(), 0, total, Mapping::Access::write)};
  // The running function may still point into the old one.
  old_views_.push_back(std::exchange(view_, std::move(wider)));
}

}  // namespace fallow::transport::shm
