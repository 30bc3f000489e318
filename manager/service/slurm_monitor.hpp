#pragma once

#include "manager/service/messenger.hpp"
#include "manager/service/slurm_authorizer.hpp"

namespace fallow::manager {

/// Resident mode: asks Slurm about the whole cluster, and tells each node its part.
class SlurmMonitor : NonMovable {
 public:
  SlurmMonitor(const SlurmSettings& settings, EventLoop& loop, Scheduler& scheduler,
               Messenger& messenger);
  ~SlurmMonitor() { controller_.cancel(); }

  SlurmAuthorizer& authorizer() { return authorizer_; }
  /// Call it when the rules have changed.
  void poll_soon() { poll_at(rest_until_); }

  [[nodiscard]] SlurmPlans plans_of(const std::string& node) const;
  void on_registered(const std::string& node, std::uint64_t last_hook_event);
  void on_left(const std::string& node);
  void on_hook(const std::string& node, const v1::HookEvent& event);
  /// Call it when the scheduler knows what a node can now lend.
  void on_lendable(const std::string& node);

  /// Throws unless Slurm's rules still allow the lease, where it is.
  void check_extension(UserId user, const std::string& lease);

  /// Adds Slurm's part to each node, and the nodes that have no executor.
  void complete(v1::ListNodesReply& reply) const;

 private:
  struct ClusterState {
    std::shared_ptr<const slurm::Snapshot> snapshot;
    std::map<std::string, slurm::NodeFacts> nodes;
  };
  struct Follower {
    std::uint64_t last_event = 0;
    /// What the poll that is under way covers; nothing if that began before the node registered.
    std::optional<std::uint64_t> covered{};
    std::optional<node::NodeView> told{};
  };
  /// One question to Slurm serves all of a job's nodes.
  struct Inquiry {
    std::vector<std::string> waiting{};
    std::optional<slurm::Job> job{};  ///< Less the nodes that have been told.
    Subscription expiry{};
  };
  /// What a node could have lent.
  struct Meter {
    Resources now{};
    Time since{};
    double core_seconds = 0;
    double byte_seconds = 0;

    [[nodiscard]] Meter at(Time time) const;
  };

  void poll();
  void poll_at(Time when);
  void on_cluster_state(ClusterState cluster_state);
  void hold(const std::string& problem);
  void inquire(const std::string& node, node::JobId job);
  void tell_share(const std::string& node, node::JobId id, std::optional<slurm::Job>& job);
  void log_harvest();

  const SlurmSettings& settings_;
  EventLoop& loop_;
  Scheduler& scheduler_;
  Messenger& messenger_;
  slurm::Controller controller_;
  SlurmAuthorizer authorizer_;
  ClusterState cluster_state_;
  Time setup_read_;
  bool is_polling_ = false;
  Time rest_until_;
  Duration last_poll_took_{};
  Time next_poll_ = Time::max();
  std::string problem_;
  std::map<std::string, Follower> followers_;
  std::map<node::JobId, Inquiry> inquiries_;
  std::size_t inquiries_under_way_ = 0;
  std::map<std::string, Meter> meters_;
  Subscription poll_timer_;
  Subscription log_timer_;
  ThreadPool polls_;
  ThreadPool job_queries_;
};

}  // namespace fallow::manager
