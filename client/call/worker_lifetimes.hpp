#pragma once

#include <mutex>

#include "common/base/clock.hpp"

namespace fallow::client {

/// Estimates for how long a lease's workers last, which sets the time between checkpoints.
/// Thread-safe.
class WorkerLifetimes {
 public:
  void on_added(Time now) { change(1, now); }
  void on_lost(Time now) { change(-1, now); }

  Duration estimate(Time now) {
    change(0, now);
    const std::lock_guard lock(mutex_);
    return from_nanoseconds(static_cast<std::uint64_t>(lived_.count() / weight_));
  }

 private:
  /// Most idle spells of a real machine are shorter.
  static constexpr Duration kFirstGuess = 10min;
  /// What each loss leaves of the weight of all that came before it.
  static constexpr double kMemory = 0.7;

  void change(int workers, Time now) {
    const std::lock_guard lock(mutex_);
    if (now > counted_to_) lived_ += workers_ * (now - std::exchange(counted_to_, now));
    workers_ += workers;
    if (workers >= 0) return;
    lived_ *= kMemory;
    weight_ = weight_ * kMemory + 1;
  }

  std::mutex mutex_;
  double workers_ = 0;
  Time counted_to_;
  std::chrono::duration<double, std::nano> lived_ = kFirstGuess;
  double weight_ = 1;
};

}  // namespace fallow::client
