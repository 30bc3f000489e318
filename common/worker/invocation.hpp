#pragma once

#include <fallow/function.h>

#include <atomic>
#include <string>

#include "common/base/handle.hpp"
#include "common/base/mapping.hpp"
#include "common/wire/frame.hpp"
#include "common/wire/limits.hpp"

namespace fallow::worker {

class Checkpointer;
class PeerServices;

/// The worker's side of a `fallow_call`: the services that a running function uses.
class Invocation : public fallow_call, NonMovable {
 public:
  /// The most that the caller can take.
  [[nodiscard]] std::size_t capacity() const { return std::min(capacity_, limits::kPayload); }
  /// What the function gave to `fallow_fail`.
  [[nodiscard]] const std::string& message() const { return message_; }

  /// Whether the input is the worker's own copy, which nobody else reads.
  [[nodiscard]] virtual bool owns_input() const { return false; }
  /// If a reply of the whole capacity would be in the worker's own memory, this makes that room.
  /// It ends at a guard of `kGuardBytes`, and may be longer. Otherwise it is empty.
  virtual ByteSpan guarded_room() { return {}; }

  /// What a function returns, with no reply, if its call is for the one that is in `suspend`.
  static constexpr int kResumed = INT32_MIN;
  /// Ends the call with its reply so far, and serves others until one gives kResumed. The function
  /// then answers that call. Only one can be suspended at a time.
  virtual void suspend() noexcept {}
  // Not for FALLOW_INIT.
  [[nodiscard]] PeerServices& peer_services() const { return *peer_services_; }
  [[nodiscard]] Checkpointer& checkpointer() const { return *checkpointer_; }

 protected:
  /// Without these, the function has no group, no memory and no checkpoints.
  explicit Invocation(PeerServices* peer_services = nullptr, Checkpointer* checkpointer = nullptr);
  ~Invocation() = default;

  void begin(ByteView new_input, ByteSpan room, std::size_t capacity) {
    input = new_input.data();
    input_size = new_input.size();
    room_ = room;
    capacity_ = capacity;
    reply_size_ = 0;
    refused_size_ = 0;
    message_.clear();
    was_served_ = false;
  }
  /// The same, in the room of a call for which `was_served` is false.
  void begin_again(ByteView new_input, std::size_t capacity) {
    input = new_input.data();
    input_size = new_input.size();
    capacity_ = capacity;
    reply_size_ = 0;
  }
  /// Whether the function has asked for more than the room that it began with.
  [[nodiscard]] bool was_served() const { return was_served_; }

  /// Makes the call one that needs the peer services' `end_call`.
  void use_peer_services() { was_served_ = has_reached_out_ = true; }
  bool take_reached_out() { return std::exchange(has_reached_out_, false); }

  /// Room for at least `size` bytes that starts with the reply so far; empty if there is none.
  virtual ByteSpan move_reply(std::size_t size) noexcept = 0;
  /// Null if the memory cannot be had.
  virtual std::byte* borrow(const wire::RemoteSpan& /*remote span*/) noexcept { return nullptr; }
  /// The exception that is being handled is to end the worker, once the function has returned.
  virtual void break_channel() noexcept {}

  [[nodiscard]] ByteSpan reply() const { return room_.first(reply_size_); }
  /// The size that the function last asked for, if it was refused; otherwise 0.
  [[nodiscard]] std::size_t refused_size() const { return refused_size_; }

 private:
  static void* resize_reply(fallow_call* call, std::size_t size) noexcept;
  void* grow_reply(std::size_t size) noexcept;
  static int record_failure(fallow_call* call, const char* message) noexcept;
  static void* borrow_span(fallow_call* call, const void* remote_span) noexcept;
  static int perform(fallow_call* call, fallow_order* order) noexcept;
  static int use_state(fallow_call* call, fallow_state_order* order) noexcept;
  int perform_on_checkpoints(fallow_order& order) noexcept;

  PeerServices* peer_services_;
  Checkpointer* checkpointer_;
  /// Of the last order, if that was about checkpoints and has failed. `message_` says why.
  std::atomic<ErrorCode> checkpoint_failure_{};
  bool has_reached_out_ = false;
  ByteSpan room_;
  std::size_t capacity_ = 0;
  std::size_t reply_size_ = 0;
  std::size_t refused_size_ = 0;
  bool was_served_ = false;
  std::string message_;
};

}  // namespace fallow::worker
