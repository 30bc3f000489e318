#include "client/call/call_queue.hpp"

namespace fallow::client {

void CallQueue::turn_away(Call& call) const {
  const std::string name = function_table_.name_of(call);
  const char* again = call.failed_tries > 0 ? " again" : "";
  call.was_refused = refusal_ && !call.cancelled;
  call.fail(
      call.was_refused
          ? make_error(refusal_->code(), "{} could not start{}: {}", name, again, refusal_->what())
          : make_error(ErrorCode::cancelled, "{} was cancelled before it started{}", name, again));
}

void CallQueue::insert(Call& call, bool at_front) {
  const std::lock_guard lock(mutex_);
  if (call.cancelled || refuses(call)) {
    turn_away(call);
    return;
  }
  call.previous_ = at_front ? nullptr : last_;
  call.next_ = at_front ? first_ : nullptr;
  (call.previous_ != nullptr ? call.previous_->next_ : first_) = &call;
  (call.next_ != nullptr ? call.next_->previous_ : last_) = &call;
  call.queued_ = true;
  ++size_;
}

void CallQueue::unlink(Call& call) {
  (call.previous_ != nullptr ? call.previous_->next_ : first_) = call.next_;
  (call.next_ != nullptr ? call.next_->previous_ : last_) = call.previous_;
  call.queued_ = false;
  if (--size_ == limit_ / 2) room_.notify_all();
}

Call* CallQueue::pop() {
  const std::lock_guard lock(mutex_);
  Call* call = first_;
  if (call != nullptr) unlink(*call);
  return call;
}

void CallQueue::cancel(Call& call) {
  const std::lock_guard lock(mutex_);
  call.cancelled = true;
  if (!call.queued_) return;
  unlink(call);
  turn_away(call);
}

bool CallQueue::withdraw(Call& call) {
  const std::lock_guard lock(mutex_);
  if (!call.queued_) return false;
  call.cancelled = true;
  unlink(call);
  turn_away(call);
  return true;
}

void CallQueue::refuse(std::optional<Error> why, Keep keep) {
  const std::lock_guard lock(mutex_);
  refusal_ = std::move(why);
  kept_ = keep;
  for (Call* next = first_; refusal_ && next != nullptr;) {
    Call& call = *std::exchange(next, next->next_);
    if (!refuses(call)) continue;
    unlink(call);
    turn_away(call);
  }
}

void CallQueue::wait_for_room(Duration timeout) {
  std::unique_lock lock(mutex_);
  room_.wait_for(lock, timeout, [this] { return size_ <= limit_ / 2; });
}

}  // namespace fallow::client
