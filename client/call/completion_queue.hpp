#pragma once

#include <mutex>
#include <vector>

#include "common/base/futex.hpp"
#include "common/base/handle.hpp"

namespace fallow::client {

/// Where calls leave their tags as they end, so that one who waits for many need not look at each.
/// Any thread may put; one takes.
class CompletionQueue : NonMovable {
 public:
  void put(std::uint64_t tag) {
    {
      const std::lock_guard lock(mutex_);
      tags_.push_back(tag);
    }
    if (state_.exchange(kFilled) == kParked) futex_wake(&state_);
  }

  [[nodiscard]] bool is_filled() const { return state_.load(std::memory_order_acquire) == kFilled; }

  /// Replaces `tags` with those that have come, oldest first.
  void take(std::vector<std::uint64_t>& tags) {
    tags.clear();
    if (!is_filled()) return;
    state_ = kEmpty;
    const std::lock_guard lock(mutex_);
    tags.swap(tags_);
  }

  /// Sleeps until it is filled. May return early.
  void park(Duration timeout) {
    std::uint32_t state = kEmpty;
    if (state_.compare_exchange_strong(state, kParked) || state == kParked)
      futex_wait(state_, kParked, timeout);
  }

 private:
  static constexpr std::uint32_t kEmpty = 0;
  static constexpr std::uint32_t kParked = 1;
  static constexpr std::uint32_t kFilled = 2;

  std::atomic<std::uint32_t> state_{kEmpty};
  std::mutex mutex_;
  std::vector<std::uint64_t> tags_;
};

}  // namespace fallow::client
