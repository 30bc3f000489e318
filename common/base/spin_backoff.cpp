#include "common/base/spin_backoff.hpp"

#include <sched.h>

namespace fallow {
namespace {

constexpr Duration kShortestSpin = 2us;
constexpr Duration kLongestSpin = 64us;
/// For one that never sleeps. On a core of its own, it then all but never leaves the loop.
constexpr Duration kLongestHotSpin = 4ms;
/// Another poller would have kept the core for longer.
constexpr Duration kIdleYield = kShortestSpin;
constexpr Duration kShortestCrowding = 2ms;
constexpr Duration kLongestCrowding = 128ms;

thread_local Time crowded_until;
thread_local Duration crowded_for = kShortestCrowding;
thread_local Duration spin = kShortestSpin;

}  // namespace

Duration SpinBackoff::nap() const {
  return looked_ - started_ >= hot_for_ ? kForever : crowded_until - looked_;
}

bool SpinBackoff::keep_polling() {
  const Time now = looked_ = Clock::now();
  if (started_ == Time()) started_ = yielded_ = now;
  if (now - started_ >= hot_for_ || now < crowded_until) return false;
  const Duration longest = hot_for_ >= kForever ? kLongestHotSpin : kLongestSpin;
  if (now - yielded_ < std::min(spin, longest)) {
    relax_cpu();
    return true;
  }
  sched_yield();
  yielded_ = looked_ = Clock::now();
  spin = yielded_ - now < kIdleYield ? std::min(spin + spin / 2, longest) : kShortestSpin;
  if (yielded_ - now > long_yield_) {
    // A daemon that runs once should not cost a hot worker as much as a neighbour that stays.
    const bool is_again = now - crowded_until < 4 * crowded_for;
    crowded_for = is_again ? std::min(4 * crowded_for, kLongestCrowding) : kShortestCrowding;
    crowded_until = yielded_ + crowded_for;
  }
  return true;
}

}  // namespace fallow
