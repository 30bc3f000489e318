#pragma once

#include "common/base/clock.hpp"

namespace fallow {

/// Between polls. Without it they take a shared cache line from the peer as it writes.
inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Decides, during one wait, when to stop polling and sleep.
///
/// Two pollers on one core would cost each other a time slice for every call. So a poller yields
/// every 2 us, or less often while nobody takes the core; and a yield that takes long shows that
/// the core has real work, after which the thread sleeps at once for a while.
class SpinBackoff {
 public:
  static constexpr Duration kLongYield = 500us;

  explicit SpinBackoff(Duration hot_for, Duration long_yield = kLongYield)
      : hot_for_(hot_for), long_yield_(long_yield) {}

  /// Call it after each poll that found nothing. False means: sleep now.
  bool keep_polling();
  /// How long to sleep for: until the core may be free again, if it is still time to poll.
  [[nodiscard]] Duration nap() const;
  /// When `keep_polling` last read the clock.
  [[nodiscard]] Time last_look() const { return looked_; }
  /// Starts the wait afresh, after progress.
  void renew() { started_ = {}; }

 private:
  Duration hot_for_;
  Duration long_yield_;
  Time started_;
  Time yielded_;
  Time looked_;
};

}  // namespace fallow
