#pragma once

#include <pthread.h>

#include <atomic>

namespace fallow {

/// Tells, without a system call, whether an object is a forked child's copy. Such a copy must not
/// clean up: its threads are not there, and its workers and shared memory are the parent's.
class ForkGuard {
 public:
  ForkGuard() {
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { ++forks; });
  }

  [[nodiscard]] bool is_inherited() const { return born_ != forks.load(std::memory_order_relaxed); }

 private:
  static inline std::atomic<unsigned> forks{0};
  unsigned born_ = forks;
};

}  // namespace fallow
