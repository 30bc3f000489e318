#pragma once

#include <memory>

#include "common/transport/tcp/connection.hpp"

namespace fallow::transport::tcp {

/// A link over a TCP connection. The worker cannot reach the client's memory, so payloads follow
/// their frames, through `connection()`.
class TcpLink : NonMovable {
 public:
  static constexpr bool kSharesMemory = false;
  static constexpr int kBlindPolls = 2;
  /// Payloads need no window, so it is no larger than a slot.
  static constexpr RingLayout kLayout{kMostSlots, kRingLayouts[0].slot_bytes,
                                      kRingLayouts[0].slot_bytes};

  explicit TcpLink(Fd socket) : connection_(std::make_unique<Connection>(std::move(socket))) {}

  [[nodiscard]] static const RingLayout& layout() { return kLayout; }
  Connection& connection() { return *connection_; }
  /// For those who need no slots.
  std::unique_ptr<Connection> release() && { return std::move(connection_); }

  // Sending copies a frame, so one outgoing frame serves every slot.
  wire::Head& compose(unsigned /*slot*/) { return *reinterpret_cast<wire::Head*>(outgoing()); }
  std::byte* outbox(unsigned /*slot*/) { return outgoing() + wire::kHeadBytes; }
  void send(unsigned slot, std::size_t body_bytes) {
    connection_->send(slot, compose(slot), {outbox(slot), body_bytes});
    unanswered_ = slot;
  }
  void flush() {
    if (std::exchange(unanswered_, kNone) != kNone) connection_->drain();
  }

  const wire::Head* poll(unsigned slot) {
    if (!has_arrived(slot)) connection_->push();
    while (!has_arrived(slot)) {
      const wire::Head* head = connection_->next();
      if (head == nullptr) return nullptr;
      store(*head, slot);
    }
    return reinterpret_cast<const wire::Head*>(incoming(slot));
  }
  [[nodiscard]] const std::byte* inbox(unsigned slot) const {
    return incoming(slot) + wire::kHeadBytes;
  }
  void consume(unsigned slot) { arrived_ &= ~(1U << slot); }

  void sleep(unsigned slot, Duration timeout) {
    if (!has_arrived(slot)) connection_->sleep(timeout);
  }
  int arm() { return connection_->arm(); }
  void interrupt() { connection_->interrupt(); }
  void fence() { connection_->fence(); }

 private:
  static constexpr unsigned kNone = ~0U;

  [[nodiscard]] bool has_arrived(unsigned slot) const { return (arrived_ & 1U << slot) != 0; }
  [[nodiscard]] std::byte* incoming(unsigned slot) const {
    return memory_.data() + kLayout.offset(slot);
  }
  [[nodiscard]] std::byte* outgoing() const { return memory_.data() + kLayout.side_bytes(); }

  void store(wire::Head head, unsigned awaited_slot) {
    const unsigned slot = Connection::slot_of(head);
    // Reading on passes over its payload, which whoever takes the frame must then ask for.
    if (slot != awaited_slot) Connection::clear_payload(head);
    const ByteView body = connection_->body();
    wire::require(slot <= kLayout.window() && !has_arrived(slot), "a frame for no free slot");
    wire::require(body.size() <= kLayout.body_bytes(), "a frame that is longer than its slot");
    std::memcpy(incoming(slot), &head, sizeof head);
    copy_bytes(body, incoming(slot) + wire::kHeadBytes);
    arrived_ |= 1U << slot;
    if (slot == unanswered_) unanswered_ = kNone;
  }

  std::unique_ptr<Connection> connection_;
  Mapping memory_ = Mapping::anonymous(kLayout.side_bytes() + kLayout.slot_bytes);
  std::uint32_t arrived_ = 0;  ///< One bit for each slot.
  /// The slot of our last frame, until one comes in it, which shows that the peer has had them all.
  unsigned unanswered_ = kNone;
};

static_assert(Link<TcpLink>);

}  // namespace fallow::transport::tcp
