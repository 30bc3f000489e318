#pragma once

#include "manager/scheduler/scheduler.hpp"
#include "manager/service/executor_table.hpp"

namespace fallow::manager {

/// What operators have drained. It keeps the scheduler and the nodes in agreement with that.
class Drains {
 public:
  /// Reasons, by node. The empty name is the whole cluster, and an empty reason resumes.
  using Orders = std::map<std::string, std::string>;

  Drains(Orders stored, Scheduler& scheduler, const ExecutorTable& executors);

  [[nodiscard]] bool has_order_for(const std::string& node) const { return orders_.contains(node); }
  /// With `evacuate`, the leases there are reclaimed.
  [[nodiscard]] Decisions apply(const std::string& node, const std::string& reason, bool evacuate);

  /// A manager with a new database learns of drains from the nodes. Its own orders come first, and
  /// are written to `node`.
  [[nodiscard]] Decisions reconcile(Registration& node, const std::string& all_drained);
  /// Sends a node that has registered the orders that it has missed.
  void catch_up(const v1::NodeReport::Registration& registration, const Registration& node) const;

 private:
  void evacuate_if_ordered(const std::string& node) const;

  Orders orders_;
  std::set<std::string> evacuations_;  ///< Kept for the nodes that were out of touch.
  Scheduler& scheduler_;
  const ExecutorTable& executors_;
};

}  // namespace fallow::manager
