#pragma once

#include "common/base/event_loop.hpp"
#include "executor/slurm/job_occupancy.hpp"

namespace fallow::executor {

/// Follows whether slurmd has Fallow's SPANK plugin, without which jobs would start unannounced.
class PluginMonitor : NonMovable {
 public:
  PluginMonitor(std::string hook_folder, EventLoop& loop, Task on_change);

  [[nodiscard]] PluginState state() const { return state_; }

 private:
  /// Returns whether the state has changed.
  bool check();

  std::string hook_folder_;
  EventLoop& loop_;
  Task on_change_;
  PluginState state_;
  Time last_seen_{};
  Subscription timer_;
};

}  // namespace fallow::executor
