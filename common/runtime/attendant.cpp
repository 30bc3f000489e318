#include "common/runtime/attendant.hpp"

#include "common/base/process.hpp"
#include "common/runtime/dispatcher.hpp"

namespace fallow::runtime {
namespace {

constexpr Duration kTick = 1ms;
constexpr Duration kQuickestPoll = 20us;
constexpr Duration kStayAwake = 20ms;

}  // namespace

Attendant::Attendant() : thread_(start_thread("fallow-calls", [this] { run(); })) {}

Attendant::~Attendant() {
  stopping_ = true;
  bell_.raise();
  thread_.join();
}

void Attendant::add(Dispatcher& dispatcher) {
  const std::lock_guard lock(mutex_);
  dispatchers_.push_back(&dispatcher);
}

void Attendant::remove(Dispatcher& dispatcher) {
  const std::lock_guard lock(mutex_);
  std::erase(dispatchers_, &dispatcher);
}

void Attendant::nudge_slowly() {
  nudged_ = true;
  if (asleep_.exchange(false)) bell_.raise();
}

void Attendant::run() {
  Round round;
  Time awake_until;
  Duration poll_every = kQuickestPoll;
  while (!stopping_) {
    const Time now = Clock::now();
    if (nudged_.exchange(false)) awake_until = now + kStayAwake;
    round.fds.assign(1, {bell_.get(), POLLIN, 0});
    round.must_poll = round.progressed = false;
    {
      const std::lock_guard lock(mutex_);
      for (Dispatcher* dispatcher : dispatchers_) dispatcher->attend(round);
    }

    poll_every = round.progressed ? kQuickestPoll : std::min(2 * poll_every, kTick);
    Duration pause = round.must_poll ? poll_every : kTick;
    if (!round.must_poll && now >= awake_until) {
      asleep_ = true;
      if (!nudged_) pause = kForever;
    }
    poll_until(round.fds, Clock::now() + pause);
    asleep_ = false;
    if (round.fds[0].revents != 0) bell_.clear();
  }
}

}  // namespace fallow::runtime
