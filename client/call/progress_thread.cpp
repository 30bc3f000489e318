#include "client/call/progress_thread.hpp"

#include "client/call/dispatcher.hpp"
#include "common/base/process.hpp"

namespace fallow::client {
namespace {

constexpr Duration kTick = 1ms;
constexpr Duration kQuickestPoll = 20us;
constexpr Duration kStayAwake = 20ms;

}  // namespace

ProgressThread::ProgressThread() : thread_(start_thread("fallow-calls", [this] { run(); })) {}

ProgressThread::~ProgressThread() {
  stopping_ = true;
  bell_.raise();
  thread_.join();
}

void ProgressThread::add(Dispatcher& dispatcher) {
  const std::lock_guard lock(mutex_);
  dispatchers_.push_back(&dispatcher);
}

void ProgressThread::remove(Dispatcher& dispatcher) {
  const std::lock_guard lock(mutex_);
  std::erase(dispatchers_, &dispatcher);
}

void ProgressThread::request_poll_slowly() {
  is_poll_requested_ = true;
  if (asleep_.exchange(false)) bell_.raise();
}

void ProgressThread::run() {
  Round round;
  Time requested_at;
  Duration poll_every = kQuickestPoll;
  while (!stopping_) {
    const Time now = Clock::now();
    if (is_poll_requested_.exchange(false)) requested_at = now;
    round.fds.assign(1, {bell_.get(), POLLIN, 0});
    round.must_poll = round.progressed = round.has_passed_over = round.has_sleeper = false;
    {
      const std::lock_guard lock(mutex_);
      for (Dispatcher* dispatcher : dispatchers_) dispatcher->make_progress(round);
    }

    poll_every = round.progressed ? kQuickestPoll : std::min(2 * poll_every, kTick);
    Duration pause = round.must_poll ? poll_every : kTick;
    // A caller that sleeps is not about to submit, and a tick holds up a rank on the same core.
    const Time awake_until = requested_at + (round.has_sleeper ? kTick : kStayAwake);
    if (!round.must_poll && !round.has_passed_over && now >= awake_until) {
      asleep_ = true;
      if (!is_poll_requested_) pause = kForever;
    }
    poll_until(round.fds, Clock::now() + pause);
    asleep_ = false;
    if (round.fds[0].revents != 0) bell_.clear();
  }
}

}  // namespace fallow::client
