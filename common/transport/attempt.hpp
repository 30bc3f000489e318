#pragma once

#include <atomic>

#include "common/base/fd.hpp"

namespace fallow::transport {

/// Bounds the waits of one try at connecting. Any thread may abandon it.
class Attempt {
 public:
  explicit Attempt(Duration limit = 20s) : deadline_(Clock::now() + limit) {}

  void abandon() { abandoned_ = true; }
  [[nodiscard]] bool is_over() const { return abandoned_ || Clock::now() >= deadline_; }

  /// Returns false if the attempt is over before `fd` is readable.
  [[nodiscard]] bool await(int fd) const {
    while (!is_over()) {
      if (wait_readable(fd, Clock::now() + 20ms)) return true;
    }
    return false;
  }

 private:
  Time deadline_;
  std::atomic<bool> abandoned_{false};
};

}  // namespace fallow::transport
