#include "benchmarks/bare/path.hpp"

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"

namespace fallow::bench {

void Watchdog::check() {
  const std::int64_t now = Clock::now().time_since_epoch() / 1s;
  if (since_ == 0) since_ = now;
  if (now - since_ > 20) fail(ErrorCode::unreachable, "the baseline's other end does not answer");
}

}  // namespace fallow::bench
