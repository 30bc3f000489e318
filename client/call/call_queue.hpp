#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "client/call/function_table.hpp"

namespace fallow::client {

/// Calls that no worker has taken yet, oldest first. It allocates nothing. Thread-safe.
class CallQueue : NonMovable {
 public:
  enum class Keep { none, repeatable };

  CallQueue(const FunctionTable& function_table, std::size_t limit)
      : function_table_(function_table), limit_(limit) {}

  [[nodiscard]] bool empty() const { return size_.load(std::memory_order_relaxed) == 0; }
  [[nodiscard]] bool full() const { return size_.load(std::memory_order_relaxed) >= limit_; }

  /// Both end the call instead, if it has been cancelled or the queue is refusing.
  void push_back(Call& call) { insert(call, false); }
  void push_front(Call& call) { insert(call, true); }
  Call* pop();

  /// Marks the call, and ends it if it is here.
  void cancel(Call& call);
  /// Ends the call if it is here, and otherwise leaves it alone.
  bool withdraw(Call& call);
  /// Ends every call here, and every later one, with `why`; or with nothing, stops doing so.
  void refuse(std::optional<Error> why, Keep keep);

  std::optional<Error> refusal_of_repeatable() {
    const std::lock_guard lock(mutex_);
    if (!refusal_ || kept_ != Keep::none) return {};
    return Error(refusal_->code(), refusal_->what());
  }

  /// Returns when half of the queue is free, or earlier.
  void wait_for_room(Duration timeout);

 private:
  void insert(Call& call, bool at_front);
  void unlink(Call& call);
  void turn_away(Call& call) const;
  [[nodiscard]] bool refuses(const Call& call) const {
    return refusal_ && (kept_ == Keep::none || !call.policy.may_repeat());
  }

  const FunctionTable& function_table_;
  std::size_t limit_;
  std::atomic<std::size_t> size_{0};
  std::mutex mutex_;
  std::condition_variable room_;
  Call* first_ = nullptr;
  Call* last_ = nullptr;
  std::optional<Error> refusal_;
  Keep kept_ = Keep::none;
};

}  // namespace fallow::client
