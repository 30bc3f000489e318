#include "common/worker/invocation.hpp"

#include <cstring>

#include "common/worker/checkpointer.hpp"
#include "common/worker/peer_services.hpp"

namespace fallow::worker {
namespace {

constexpr std::size_t kLongestMessage = 4096;

}  // namespace

Invocation::Invocation(PeerServices* peer_services, Checkpointer* checkpointer)
    : fallow_call{}, peer_services_(peer_services), checkpointer_(checkpointer) {
  static constexpr fallow_services kServices{
      sizeof(fallow_services), resize_reply, record_failure, borrow_span, perform, use_state};
  size = sizeof(fallow_call);
  services = &kServices;
  message_.reserve(kLongestMessage);
}

void* Invocation::resize_reply(fallow_call* call, std::size_t size) noexcept {
  auto& self = *static_cast<Invocation*>(call);
  if (size > self.capacity_ || size > self.room_.size() || self.was_served_) [[unlikely]]
    return self.grow_reply(size);
  self.reply_size_ = size;
  return self.room_.data();
}

[[gnu::noinline]] void* Invocation::grow_reply(std::size_t new_size) noexcept {
  was_served_ = true;
  if (new_size > capacity() || new_size > room_.size()) {
    const ByteSpan room = new_size > capacity() ? ByteSpan() : move_reply(new_size);
    if (room.empty()) {
      refused_size_ = new_size;
      return nullptr;
    }
    room_ = room;
  }
  reply_size_ = new_size;
  refused_size_ = 0;
  return room_.data();
}

int Invocation::record_failure(fallow_call* call, const char* message) noexcept {
  static_cast<Invocation*>(call)->was_served_ = true;
  if (message != nullptr) {
    static_cast<Invocation*>(call)->message_.assign(message, strnlen(message, kLongestMessage));
  }
  return 1;
}

void* Invocation::borrow_span(fallow_call* call, const void* remote_span) noexcept {
  auto& self = *static_cast<Invocation*>(call);
  self.was_served_ = true;
  wire::RemoteSpan copy;
  std::memcpy(static_cast<void*>(&copy), remote_span, sizeof copy);
  std::byte* bytes = self.borrow(copy);
  if (bytes != nullptr && copy.is_writable != 0)
    self.checkpointer_->add_writable_span({bytes, copy.size});
  return bytes;
}

int Invocation::perform_on_checkpoints(fallow_order& order) noexcept {
  if (checkpointer_ == nullptr) return 0;
  was_served_ = true;
  checkpoint_failure_.store({}, std::memory_order_relaxed);
  try {
    return checkpointer_->perform(order);
  } catch (const std::exception& failure) {
    const ErrorCode code = as_error(failure).code();
    if (code != ErrorCode::invalid_argument && code != ErrorCode::limit_exceeded) break_channel();
    record_failure(this, failure.what());
    checkpoint_failure_.store(code, std::memory_order_relaxed);
    return FALLOW_BAD_ARGUMENT;
  }
}

int Invocation::use_state(fallow_call* call, fallow_state_order* order) noexcept {
  auto& self = *static_cast<Invocation*>(call);
  self.was_served_ = true;
  static wire::StateReply failure;
  int status = 0;
  try {
    if (self.checkpointer_ == nullptr)
      fail(ErrorCode::invalid_argument, "an initializer cannot use state. Use it in the calls");
    status = self.checkpointer_->use_state(*order).fill(*order);
  } catch (const std::exception& error) {
    if (as_error(error).code() != ErrorCode::invalid_argument) self.break_channel();
    status = (failure = wire::StateReply::of(as_error(error))).fill(*order);
  }
  if (status != 0) record_failure(call, static_cast<const char*>(order->value));
  return status;
}

int Invocation::perform(fallow_call* call, fallow_order* order) noexcept {
  auto& self = *static_cast<Invocation*>(call);
  if (order->what >= FALLOW_DETAIL_SHOULD_CHECKPOINT && order->what <= FALLOW_DETAIL_RESTORE)
    return self.perform_on_checkpoints(*order);
  if (self.checkpoint_failure_.load(std::memory_order_relaxed) != ErrorCode()) [[unlikely]] {
    const ErrorCode code = self.checkpoint_failure_.exchange({});
    if (order->what == FALLOW_DETAIL_WHY) {
      order->in = self.message_.c_str();
      order->tag = static_cast<int>(code);
      return 0;
    }
  }
  if (self.peer_services_ == nullptr) {
    constexpr const char* kWhy = "FALLOW_INIT has no group, and no attached memory";
    if (order->what == FALLOW_DETAIL_PLACE) return 0;
    order->in = kWhy;
    order->tag = static_cast<int>(ErrorCode::invalid_argument);
    record_failure(call, kWhy);
    return FALLOW_BAD_ARGUMENT;
  }
  // A function's threads may be here together.
  std::atomic_ref(self.was_served_).store(true, std::memory_order_relaxed);
  std::atomic_ref(self.has_reached_out_).store(true, std::memory_order_relaxed);
  return self.peer_services_->perform(*order);
}

}  // namespace fallow::worker
