#pragma once

#include <sys/eventfd.h>

#include "common/base/event_loop.hpp"
#include "executor/sandbox/cgroups.hpp"

namespace fallow::executor {

/// Tells when the kernel has killed one of a worker's processes for lack of memory.
class OomWatch : NonMovable {
 public:
  OomWatch(EventLoop& loop, const Cgroups& cgroups, std::uint64_t worker, Task on_kill)
      : loop_(loop),
        cgroups_(cgroups),
        worker_(worker),
        on_kill_(std::move(on_kill)),
        events_(cgroups.watch_memory(worker)) {
    if (!events_) return;
    watch_ = loop_.watch(events_.get(), [this] {
      eventfd_t count = 0;
      eventfd_read(events_.get(), &count);
      look_until(Clock::now() + kVictimDiesWithin);
    });
  }

 private:
  /// The kernel tells of a lack of memory before it kills, and also of a lack in a cgroup above.
  static constexpr Duration kVictimDiesWithin = 200ms;

  void look_until(Time until) {
    if (cgroups_.ran_out_of_memory(worker_)) return on_kill_();
    if (Clock::now() < until) next_look_ = loop_.after(1ms, [=, this] { look_until(until); });
  }

  EventLoop& loop_;
  const Cgroups& cgroups_;
  std::uint64_t worker_;
  Task on_kill_;
  Fd events_;
  Subscription watch_;
  Subscription next_look_;
};

}  // namespace fallow::executor
