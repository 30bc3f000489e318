#pragma once

#include <utility>

#include "common/base/clock.hpp"

namespace fallow::client {

/// Tells from timers that fire late that the process has been stopped, as by Ctrl-Z or a debugger.
/// What goes wrong because of that is not the fault of a call.
class SuspensionDetector {
 public:
  /// The news of what has gone wrong takes up to `aftermath` to arrive.
  explicit SuspensionDetector(Duration aftermath) : aftermath_(aftermath) {}

  /// For a timer that is always set.
  void on_tick(Time now, Time next) { on_timer(now, std::exchange(next_tick_, next)); }
  void on_timer(Time now, Time due) {
    if (now - kLate > due) resumed_ = now;
  }
  [[nodiscard]] bool was_recent(Time now) const {
    return now - kLate > next_tick_ || now - aftermath_ < resumed_;
  }

 private:
  static constexpr Duration kLate = 1s;

  Duration aftermath_;
  Time next_tick_ = Time::max();
  Time resumed_ = Time::min();
};

}  // namespace fallow::client
