#pragma once

#include "executor/grant/grant_session.hpp"
#include "executor/slurm/hook_server.hpp"
#include "executor/slurm/job_occupancy.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::executor {

/// Keeps a resident executor out of the way of Slurm's jobs: it answers the hooks, sets what the
/// allocator may lend, and has the workers that do not fit reclaimed.
class SlurmReclaimer : NonMovable {
 public:
  /// Returns false if the manager is away.
  using Report = std::function<bool(v1::NodeReport)>;

  SlurmReclaimer(const Settings& settings, EventLoop& loop, Launcher& launcher, WarmPool& warm_pool,
                 CodeCache& cache, NodeAllocator& allocator, const Sessions& sessions,
                 Report report);

  void complete(v1::NodeReport::Registration& registration) const;
  void on_order(const v1::NodeOrder& order);
  void on_manager_lost();
  /// A hook may have called, and given up, while the executor was stopped.
  void hear_hooks() { hook_server_.hear(); }
  /// Draws the consequences of any change. It does nothing to a session but mark its workers.
  void review();
  /// Lends nothing while there is a reason.
  void hold(std::string why);
  /// Code that no lease runs may stay only in memory that nobody has.
  void shrink_cache();

 private:
  struct Starting {
    node::JobId job;
    PacketSocket hook;  ///< Closed once it has been told to go on.
    Subscription timeout;
    bool awaits_wipes = true;
    Subscription wipe_timeout{};
  };

  void on_call(const hook::Prolog& prolog, PacketSocket socket);
  void on_call(const hook::Epilog& epilog, PacketSocket socket);
  bool report_event(node::JobId starting_job);
  /// Moves each worker that will not die, and returns why that stops the lending, if it does.
  std::string move_stuck(const std::vector<int>& cpus);
  /// Returns whether any has yet to die.
  bool reclaim_workers(const std::string& why);
  void release_prologs(bool is_clear);

  const Settings& settings_;
  EventLoop& loop_;
  Launcher& launcher_;
  WarmPool& warm_pool_;
  CodeCache& cache_;
  NodeAllocator& allocator_;
  const Sessions& sessions_;
  Report report_;
  JobOccupancy occupancy_;
  std::string why_held_;
  std::list<Starting> starting_;
  HookServer hook_server_;
};

}  // namespace fallow::executor
