#pragma once

#include <fallow/detail/core.hpp>
#include <map>
#include <mutex>
#include <ranges>

#include "client/call/worker_events.hpp"
#include "common/base/handle.hpp"

namespace fallow::client {

/// What the control loop publishes of a lease, so that other threads need not ask it.
class LeaseSnapshot : NonMovable {
 public:
  [[nodiscard]] std::vector<WorkerInfo> workers() const {
    const std::lock_guard lock(mutex_);
    const auto infos = std::views::values(workers_);
    return {infos.begin(), infos.end()};
  }
  [[nodiscard]] detail::Milestones milestones() const {
    const std::lock_guard lock(mutex_);
    return milestones_;
  }
  [[nodiscard]] Duration time_left() const { return time_until(ends_); }
  [[nodiscard]] bool is_short_for_share() const { return is_short_for_share_; }

  void add_worker(WorkerId id, const WorkerInfo& info) {
    const std::lock_guard lock(mutex_);
    workers_[id] = info;
  }
  void change_worker(WorkerId id, const std::function<void(WorkerInfo&)>& change) {
    const std::lock_guard lock(mutex_);
    change(workers_.at(id));
  }
  void remove_worker(WorkerId id) {
    const std::lock_guard lock(mutex_);
    workers_.erase(id);
  }
  /// Only the first time counts.
  void reach(Time detail::Milestones::* step) {
    const std::lock_guard lock(mutex_);
    if (milestones_.*step == Time()) milestones_.*step = Clock::now();
  }
  void set_end(Time ends) { ends_ = ends; }
  void set_short_for_share(bool is_short) { is_short_for_share_ = is_short; }

 private:
  mutable std::mutex mutex_;
  std::map<WorkerId, WorkerInfo> workers_;
  detail::Milestones milestones_{};
  std::atomic<Time> ends_{};
  std::atomic<bool> is_short_for_share_{false};
};

}  // namespace fallow::client
