#pragma once

#include "client/lease/worker_channels.hpp"

namespace fallow::client {

/// Looks for calls that are past their timeout, or have been out for long. From timers that fire
/// late it also tells that the process has been stopped, as by Ctrl-Z or a debugger.
class CallWatchdog : NonMovable {
 public:
  struct Handlers {
    std::function<void(WorkerId, const StopRequest&)> on_timed_out;
    std::function<void(WorkerId, std::uint64_t call)> on_stalled;
  };

  CallWatchdog(EventLoop& loop, WorkerChannels& channels, Duration heartbeat_timeout,
               Handlers handlers)
      : loop_(loop),
        channels_(channels),
        heartbeat_timeout_(heartbeat_timeout),
        handlers_(std::move(handlers)) {}

  /// It then goes on by itself.
  void check_stalls();
  void check_timeouts();
  /// Calls with this timeout may follow.
  void expect_timeout(Duration timeout);

  /// What has gone wrong because of a suspension is not the fault of a call.
  [[nodiscard]] bool was_suspended_lately() const;

 private:
  Subscription at(Time due, void (CallWatchdog::*check)());

  EventLoop& loop_;
  WorkerChannels& channels_;
  Duration heartbeat_timeout_;
  Handlers handlers_;
  Duration shortest_timeout_ = kForever;
  Time next_stall_check_ = Time::max();
  Time resumed_ = Time::min();
  Subscription timeouts_;
  Subscription stalls_;
};

}  // namespace fallow::client
