#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

#include "common/base/clock.hpp"

namespace fallow {

// std::atomic::wait has no timeout and does not cross processes.

/// Sleeps while `word` holds `expected`. May return early.
inline void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected, Duration timeout) {
  const timespec limit = to_timespec(timeout);
  syscall(SYS_futex, &word, FUTEX_WAIT, expected, timeout >= kForever ? nullptr : &limit);
}

inline void futex_wake(std::atomic<std::uint32_t>* word) {
  syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}

}  // namespace fallow
