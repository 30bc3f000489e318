#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>

namespace fallow {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;
using namespace std::chrono_literals;

/// Longer than any process lives, yet safe to add to a Time.
inline constexpr Duration kForever = std::chrono::hours(24 * 365 * 100);

inline Duration time_until(Time deadline, Time now = Clock::now()) {
  return std::max(deadline - now, Duration(0));
}

// For durations from the wire, which may hold any number.
inline Duration from_nanoseconds(std::uint64_t count) {
  return Duration(std::min<std::uint64_t>(count, kForever.count()));
}
inline Duration from_milliseconds(std::uint64_t count) {
  return std::chrono::milliseconds(std::min<std::uint64_t>(count, kForever / 1ms));
}

inline std::uint64_t to_milliseconds(Duration duration) {
  return static_cast<std::uint64_t>(
      std::chrono::ceil<std::chrono::milliseconds>(std::max(duration, Duration(0))).count());
}

inline timespec to_timespec(Duration duration) {
  return {.tv_sec = duration / 1s, .tv_nsec = (duration % 1s).count()};
}

}  // namespace fallow
