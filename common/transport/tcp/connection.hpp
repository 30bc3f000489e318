#pragma once

#include <atomic>
#include <functional>

#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/units.hpp"
#include "common/transport/link.hpp"
#include "common/transport/tcp/send_queue.hpp"

namespace fallow::transport::tcp {

/// Frames over a TCP socket, in order. One thread uses it at a time, except for `interrupt`.
///
/// A head is followed by a body, which is copied, or by a payload of `head.size` bytes, which goes
/// straight from the sender's memory to the receiver's.
///
/// When the stream ends, it is silent for a moment before it throws LinkBroken. The usual cause is
/// that a process has died, and then an executor is about to say why.
class Connection : NonMovable {
 public:
  static constexpr std::size_t kLargestBody = 64 * kKiB;

  explicit Connection(Fd socket);

  // What a head that has come says of its frame.
  static unsigned slot_of(const wire::Head& head) { return head.stamp & (kHasPayload - 1); }
  static bool has_payload(const wire::Head& head) { return (head.stamp & kHasPayload) != 0; }
  static void clear_payload(wire::Head& head) { head.stamp &= ~kHasPayload; }
  static std::size_t body_bytes_of(const wire::Head& head) { return head.stamp >> kBodyShift; }

  // These never wait. What the socket does not take at once goes with later calls.

  void send(unsigned slot, wire::Head head, ByteView body = {});
  /// Writes nothing yet. The payload must last until it has gone, or `owner` is withdrawn.
  void queue(unsigned slot, wire::Head head, ByteView payload, const void* owner = nullptr);
  void push() {
    if (is_sending()) write({});
  }
  /// Neither reads nor writes that owner's memory again.
  void withdraw(const void* owner) {
    if (is_sending()) unsent_.withdraw(owner);
    if (owner == room_owner_) payload_room_ = nullptr;
  }
  [[nodiscard]] bool is_sending() const { return !unsent_.empty(); }

  /// The next frame, or null. It and its body are good until the next call, which passes over its
  /// payload unless `receive_into` has been called.
  const wire::Head* next();
  [[nodiscard]] ByteView body() const { return body_; }
  /// Says where the last frame's payload goes. The next frame comes only once it is all there.
  void receive_into(ByteSpan room, const void* owner = nullptr);
  /// Gets on with that payload, and returns how many bytes have yet to come.
  std::size_t pull();
  /// How many bytes have come or gone, which tells a wait that is getting on from one that is not.
  [[nodiscard]] std::uint64_t bytes_moved() const { return bytes_moved_; }
  /// The peer has closed its end, and all that it sent has been read.
  [[nodiscard]] bool is_closed_by_peer() const { return state_ == State::closed_by_peer; }

  // These wait.

  /// A wait polls for `hot_for` after any progress. `check` may end it by throwing.
  void set_waiting(Duration hot_for, std::function<void()> check = {});
  const wire::Head& await_next();
  void receive(ByteSpan room);
  /// Returns once the last frame's payload has come, whether or not it has room.
  void await_payload();
  /// Returns once the kernel has all that was queued.
  void flush();
  /// Returns once it has left this machine too. If this process dies, what has not is lost.
  void drain();

  /// Returns once there may be something to do, or earlier.
  void sleep(Duration timeout);
  /// A descriptor that is readable once there is something to do, or -1.
  int arm();
  void interrupt();
  /// No memory but the connection's own is read or written from now on.
  void fence();

 private:
  // A head's stamp.
  static constexpr std::uint32_t kHasPayload = 128;
  static constexpr unsigned kBodyShift = 8;

  enum class State { open, closed_by_peer, broken };

  void write(ByteView last);
  /// Reads into `direct`, and what follows into the buffer. Returns how much went into `direct`.
  std::size_t read(ByteSpan direct, std::size_t frame_bytes);
  [[nodiscard]] ByteView buffered() const { return {buffer_.data() + begin_, end_ - begin_}; }
  /// Of the next frame, as far as the buffer tells.
  [[nodiscard]] std::size_t frame_bytes() const;

  void note_end(State state, std::string why);
  void throw_if_ended() const;
  void wait_until(short events, const std::function<bool()>& is_done);
  void sleep_on(short events, Duration timeout);

  Fd socket_;
  SendQueue unsent_;
  Fd both_ways_;  ///< An epoll instance, while a sleeper must also hear of room to write.

  std::vector<std::byte> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  wire::Head head_;
  ByteView body_;
  std::size_t payload_left_ = 0;
  std::byte* payload_room_ = nullptr;  ///< Null if it is passed over.
  const void* room_owner_ = nullptr;
  std::uint64_t bytes_moved_ = 0;

  State state_ = State::open;
  std::string why_ended_;
  Time ended_at_;
  std::atomic<bool> interrupted_{false};
  Duration hot_for_{};
  std::function<void()> check_;
};

}  // namespace fallow::transport::tcp
