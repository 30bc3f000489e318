#include "common/runtime/patience.hpp"

#include <sched.h>

namespace fallow::runtime {
namespace {

constexpr Duration kSpin = 2us;
constexpr Duration kLongYield = 500us;
constexpr Duration kCrowdedFor = 100ms;

thread_local Time crowded_until;

}  // namespace

Duration Patience::nap() const {
  return looked_ - started_ >= hot_for_ ? kForever : crowded_until - looked_;
}

bool Patience::keep_polling() {
  const Time now = looked_ = Clock::now();
  if (started_ == Time()) started_ = yielded_ = now;
  if (now - started_ >= hot_for_ || now < crowded_until) return false;
  if (now - yielded_ < kSpin) {
    relax_cpu();
    return true;
  }
  sched_yield();
  yielded_ = looked_ = Clock::now();
  if (yielded_ - now > kLongYield) crowded_until = yielded_ + kCrowdedFor;
  return true;
}

}  // namespace fallow::runtime
