#include "client/lease/call_watchdog.hpp"

#include "common/base/units.hpp"

namespace fallow::client {
namespace {

constexpr Duration kLate = 1s;

}  // namespace

Subscription CallWatchdog::at(Time due, void (CallWatchdog::*check)()) {
  return loop_.at(due, [=, this] {
    if (Clock::now() - kLate > due) resumed_ = Clock::now();
    (this->*check)();
  });
}

bool CallWatchdog::was_suspended_lately() const {
  // The news of what has gone wrong takes up to two heartbeats to arrive.
  const Time now = Clock::now();
  return now - kLate > next_stall_check_ || now - 2 * heartbeat_timeout_ < resumed_;
}

void CallWatchdog::expect_timeout(Duration timeout) {
  if (timeout >= shortest_timeout_) return;
  shortest_timeout_ = timeout;
  check_timeouts();
}

/// A call tells us nothing as it starts. But none can fall due sooner than the shortest timeout.
void CallWatchdog::check_timeouts() {
  const Time now = Clock::now();
  const WorkerChannels::Overdue overdue = channels_.find_timed_out(now);
  timeouts_ = at(std::min(overdue.next, now + std::max<Duration>(shortest_timeout_, 1ms)),
                 &CallWatchdog::check_timeouts);
  for (const auto& [worker, call] : overdue.calls) {
    handlers_.on_timed_out(worker,
                           {make_error(ErrorCode::timed_out, "it ran past its timeout of {}",
                                       format_duration(call.timeout)),
                            call.number, call.timeout});
  }
}

void CallWatchdog::check_stalls() {
  for (const auto& [worker, call] : channels_.find_stalled()) handlers_.on_stalled(worker, call);
  next_stall_check_ = Clock::now() + heartbeat_timeout_ / 2;
  stalls_ = at(next_stall_check_, &CallWatchdog::check_stalls);
}

}  // namespace fallow::client
