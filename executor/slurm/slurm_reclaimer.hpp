#pragma once

#include "executor/contention/job_protection.hpp"
#include "executor/grant/grant_session.hpp"
#include "executor/slurm/hook_server.hpp"
#include "executor/slurm/job_occupancy.hpp"
#include "executor/slurm/plugin_monitor.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::executor {

/// Keeps a resident executor out of the way of Slurm's jobs: it answers fallow-hook, sets what the
/// allocator may lend, and has the workers that do not fit reclaimed.
class SlurmReclaimer : NonMovable {
 public:
  /// Returns false if the manager is away.
  using Report = std::function<bool(v1::NodeReport)>;

  SlurmReclaimer(const Settings& settings, EventLoop& loop, Launcher& launcher, WarmPool& warm_pool,
                 CodeCache& cache, NodeAllocator& allocator, const Sessions& sessions,
                 Report report, std::function<void(const Grant&)> report_grant);

  void complete(v1::NodeReport::Registration& registration) const;
  void on_order(const v1::NodeOrder& order);
  void on_manager_lost();
  /// A hook may have called, and given up, while the executor was stopped.
  void poll_hooks() { hook_server_.hear(); }
  /// Works out what is lendable, moves, pauses, resumes and ends workers to fit it, and releases
  /// waiting prologs. It never destroys a session.
  void review();
  /// Lends nothing while there is a reason.
  void hold(std::string why);
  /// Call it when a worker has started.
  void protect_jobs();
  /// Shrinks the cache of unused code to the memory that no job or lease holds.
  void shrink_cache();

 private:
  struct PendingProlog {
    node::JobId job;
    PacketSocket hook;  ///< Closed once it has been told to go on.
    Subscription timeout;
    bool awaits_wipes = true;
    Subscription wipe_timeout{};
  };

  void on_call(const hook::Prolog& prolog, PacketSocket socket);
  void on_call(const hook::Epilog& epilog, PacketSocket socket);
  void on_call(const hook::Step& step, PacketSocket socket);
  /// Keeps the hook waiting until the job may start.
  void add_pending(node::JobId job, PacketSocket socket);
  bool report_event(node::JobId starting_job);
  /// Moves each worker that will not die, and returns why that stops the lending, if it does. It
  /// moves those that are frozen too, which may have to die there.
  std::string move_stuck(const std::vector<int>& cpus);
  void fit_workers(const std::string& why);
  /// Whether no worker is still to die or to freeze.
  [[nodiscard]] bool is_clear() const;
  void release_prologs();

  const Settings& settings_;
  EventLoop& loop_;
  Launcher& launcher_;
  WarmPool& warm_pool_;
  CodeCache& cache_;
  NodeAllocator& allocator_;
  const Sessions& sessions_;
  Report report_;
  std::function<void(const Grant&)> report_grant_;
  JobOccupancy occupancy_;
  std::set<unsigned> job_cores_;
  std::unique_ptr<JobProtection> protection_;  ///< Null if there is none.
  std::string why_held_;
  std::list<PendingProlog> pending_prologs_;
  HookServer hook_server_;
  PluginMonitor plugin_;
};

}  // namespace fallow::executor
