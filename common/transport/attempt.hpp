#pragma once

#include <atomic>
#include <functional>

#include "common/base/fd.hpp"

namespace fallow::transport {

/// Bounds the waits of one try at connecting. Any thread may abandon it.
class Attempt {
 public:
  explicit Attempt(Duration limit = 20s) : deadline_(Clock::now() + limit) {}
  /// The thread that connects asks `is_cancelled` as it waits, and that may throw.
  explicit Attempt(std::function<bool()> is_cancelled) : Attempt() {
    is_moot_ = std::move(is_cancelled);
  }

  void abandon() { abandoned_ = true; }
  [[nodiscard]] bool is_over() const {
    return abandoned_ || Clock::now() >= deadline_ || (is_moot_ && is_moot_());
  }

  /// Returns false if the attempt is over before `fd` is ready.
  [[nodiscard]] bool await(int fd, short events = POLLIN) const {
    for (pollfd entry{fd, events, 0}; !is_over();) {
      if (poll_until({&entry, 1}, Clock::now() + 20ms)) return true;
    }
    return false;
  }

 private:
  Time deadline_;
  std::atomic<bool> abandoned_{false};
  std::function<bool()> is_moot_;
};

}  // namespace fallow::transport
