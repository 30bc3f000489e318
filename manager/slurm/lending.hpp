#pragma once

#include "manager/slurm/records.hpp"

/// What the site's rules leave to lend. It has no I/O.
namespace fallow::manager::slurm {

/// config/manager.toml describes each.
struct Rules {
  Names partitions{};
  Names except_partitions{};
  bool only_idle_nodes = false;
  bool one_user_per_node = false;
  std::string opt_out = "no-fallow";
  unsigned reserve_cores = 0;
  Bytes reserve_memory = kGiB;
  bool observe_only = false;
  Names except_nodes{};
  bool only_idle_numa_nodes = false;

  /// What keeps workers from slowing the jobs beside them.
  [[nodiscard]] std::string job_protection(const std::string& nodes_own) const {
    if (only_idle_nodes) return "idle nodes";
    return only_idle_numa_nodes ? "idle NUMA nodes" : nodes_own;
  }
  [[nodiscard]] bool lends(const std::string& partition) const {
    return (partitions.empty() || partitions.contains(partition)) &&
           !except_partitions.contains(partition);
  }
};

struct NodeFacts {
  node::NodeView view{};
  Names partitions{};        ///< Those that are lent.
  std::int64_t planned = 0;  ///< When a job or a reservation is next to start there; 0 is never.
};

/// Why `rules` cannot be followed on this cluster; empty if they can.
std::string why_unfit(const Snapshot& snapshot, const Rules& rules);

/// What `job` holds of a node that the snapshot has.
node::JobShare share_of(const Job& job, const std::string& node, const Snapshot& snapshot,
                        const Rules& rules);

/// For every node. A reservation that starts by `horizon` counts as begun.
std::map<std::string, NodeFacts> cluster_state(const Snapshot& snapshot, const Rules& rules,
                                               std::int64_t now, std::int64_t horizon);

}  // namespace fallow::manager::slurm
