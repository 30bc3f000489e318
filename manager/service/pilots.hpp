#pragma once

#include "common/base/event_loop.hpp"
#include "common/base/thread_pool.hpp"
#include "manager/service/messenger.hpp"
#include "manager/service/settings.hpp"

namespace fallow::manager {

/// Pilot mode: carries out the PilotAutoscaler's decisions, and tells it what came of them.
class Pilots : NonMovable {
 public:
  /// `address` is where pilots find the manager.
  Pilots(const Settings& settings, const std::string& address, EventLoop& loop,
         Scheduler& scheduler, Messenger& messenger);
  /// Cancels every pilot.
  ~Pilots();

  void on_registered(const std::string& node);
  void on_left(const std::string& node);
  /// Call it when the scheduler has changed.
  void review_soon();

 private:
  void review();
  void submit();
  void cancel(node::JobId job);
  void stop_lending(node::JobId job, const std::string& why);
  void ask_queue();
  void on_failed_to_start(node::JobId job);

  Duration poll_every_;
  EventLoop& loop_;
  Scheduler& scheduler_;
  Messenger& messenger_;
  slurm::Controller controller_;
  slurm::PilotJobs jobs_;
  slurm::PilotAutoscaler autoscaler_;
  std::map<node::JobId, std::string> nodes_;
  bool has_submitted_ = false;
  bool may_have_strays_ = false;
  bool is_asking_ = false;
  Time next_asking_;
  bool is_review_due_ = false;
  Subscription review_;
  std::optional<ThreadPool> thread_pool_;
};

}  // namespace fallow::manager
