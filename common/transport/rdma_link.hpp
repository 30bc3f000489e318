#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "common/transport/link.hpp"
#include "common/transport/mr_cache.hpp"

namespace fallow::transport {

/// What verbs and libfabric links share: slots that completions mark as arrived, and bulk data
/// that the worker reads and writes in the client's memory.
class RdmaLink : NonMovable {
 public:
  static constexpr bool kSharesMemory = false;
  static constexpr int kBlindPolls = 2;

  virtual ~RdmaLink() = default;

  [[nodiscard]] const RingLayout& layout() const { return layout_; }

  wire::Head& compose(unsigned slot) { return *reinterpret_cast<wire::Head*>(claim(slot)); }
  std::byte* outbox(unsigned slot) { return claim(slot) + wire::kHeadBytes; }
  virtual void send(unsigned slot, std::size_t body_bytes) = 0;
  void flush() {
    while (sending_ != 0) keep_waiting();
  }

  virtual const wire::Head* poll(unsigned slot) {
    if (!has_arrived(slot)) progress();
    if (has_arrived(slot)) return reinterpret_cast<const wire::Head*>(incoming(slot));
    if (!failure_.empty()) throw LinkBroken(failure_);
    return nullptr;
  }
  [[nodiscard]] const std::byte* inbox(unsigned slot) const {
    return incoming(slot) + wire::kHeadBytes;
  }
  virtual void consume(unsigned slot) {
    arrived_ &= ~bit(slot);
    consumed_ |= bit(slot);
  }

  virtual void sleep(unsigned slot, Duration timeout) = 0;
  virtual int arm() = 0;
  void interrupt() {
    interrupted_ = true;
    wake();
  }
  virtual void fence() = 0;

  /// At the client: as `region_of`, without the domain's lock.
  const Region* known_region_of(const Pool& pool);
  /// At the client: how the worker reaches `bytes`, or nothing if they cannot be registered.
  std::optional<wire::Reference> expose(const Pool& pool, const std::byte* bytes);

  /// At the worker: registers memory for `read` and `write`, or returns null if it cannot.
  virtual std::unique_ptr<Region> pin(ByteSpan bytes) = 0;
  void read(const Region& region, ByteSpan into, wire::Reference from) {
    transfer(Direction::read, region, into, from);
  }
  /// Returns once the bytes are in the client's memory.
  void write(const Region& region, ByteSpan from, wire::Reference into) {
    transfer(Direction::write, region, from, into);
  }

  // A write that goes just ahead of the next frame, with one doorbell. Each returns false if the
  // link cannot keep the two in order.

  /// `from` must last until `finish_write`.
  virtual bool attach_write(const Region& /*region*/, ByteView /*from*/, wire::Reference /*into*/) {
    return false;
  }
  void finish_write() {
    while (transferring_) keep_waiting();
  }
  /// Into the body of the peer's window. With no region it copies `from`, which must otherwise last
  /// until the peer has answered.
  virtual bool attach_to_window(const Region* /*region*/, ByteView /*from*/) { return false; }

  // For links between workers, and to leased memory.

  /// Lets the other end read `bytes`, or returns null if it cannot.
  virtual std::unique_ptr<Region> offer(ByteView bytes) = 0;
  /// The registration that `expose` makes, which serves for `read` and `write` too; or null.
  const Region* region_of(const Pool& pool) { return mr_cache().region_of(pool); }
  /// Starts a read of the start of `into`, and returns how much. There can be one at a time.
  std::size_t begin_read(const Region& region, ByteSpan into, wire::Reference from) {
    return begin_transfer(Direction::read, region, into, from);
  }
  [[nodiscard]] bool is_transferring() const { return transferring_; }
  /// Whether an earlier poll has seen a frame come to the slot.
  [[nodiscard]] bool has_arrived(unsigned slot) const { return (arrived_ & bit(slot)) != 0; }
  /// Makes room for more frames, which otherwise only sending does.
  virtual void replenish() = 0;
  /// Whether a write may return before the peer's memory has its bytes.
  [[nodiscard]] virtual bool ends_writes_early() const { return false; }
  /// `check` runs now and then in every wait for the device, and may end it by throwing.
  void check_while_waiting(std::function<void()> check) { check_ = std::move(check); }

 protected:
  enum class Direction { read, write };

  /// `memory` holds the incoming side, then the outgoing one.
  RdmaLink(const RingLayout& layout, std::byte* memory, std::size_t largest_transfer)
      : layout_(layout), memory_(memory), largest_transfer_(largest_transfer) {}

  static constexpr std::uint32_t bit(unsigned slot) { return 1U << slot; }
  [[nodiscard]] std::byte* incoming(unsigned slot) const { return memory_ + layout_.offset(slot); }
  [[nodiscard]] std::byte* outgoing(unsigned slot) const {
    return incoming(slot) + layout_.side_bytes();
  }

  /// Keeps the first failure: the later ones are its echoes.
  void note_failure(const std::string& why) {
    if (failure_.empty()) failure_ = why;
  }
  [[nodiscard]] bool has_failed() const { return !failure_.empty(); }
  /// One turn of a wait for the device, which ends if the link has failed or been interrupted.
  void keep_waiting();

  /// Reads completions without blocking.
  virtual void progress() = 0;
  virtual void wake() = 0;
  virtual MrCache& mr_cache() = 0;
  /// Starts one piece of a transfer, and clears `transferring_` when it completes.
  virtual void start_transfer(Direction direction, const Region& region, ByteSpan local,
                              wire::Reference remote) = 0;

  // One bit for each slot.
  std::uint32_t arrived_ = 0;
  std::uint32_t consumed_ = 0;
  std::uint32_t sending_ = 0;  ///< The device may still be reading the slot.
  bool transferring_ = false;
  std::atomic<bool> interrupted_{false};

 private:
  std::byte* claim(unsigned slot) {
    while ((sending_ & bit(slot)) != 0) keep_waiting();
    return outgoing(slot);
  }
  void transfer(Direction direction, const Region& region, ByteSpan local, wire::Reference remote);
  std::size_t begin_transfer(Direction direction, const Region& region, ByteSpan local,
                             wire::Reference remote);

  struct Exposed {
    std::uint64_t serial = 0;
    const Region* region = nullptr;
  };

  RingLayout layout_;
  std::byte* memory_;
  std::size_t largest_transfer_;
  std::string failure_;
  unsigned turns_ = 0;
  std::function<void()> check_;
  std::array<Exposed, 16> exposed_{};  ///< Keeps the domain's lock off the path of a call.
};

static_assert(Link<RdmaLink>);
static_assert(kMostSlots + 1 <= 32, "a slot is a bit in a 32-bit mask");

}  // namespace fallow::transport
