#pragma once

#include <functional>

#include "common/image/choice.hpp"
#include "common/net/host_list.hpp"
#include "manager/scheduler/node_resources.hpp"

namespace fallow::manager {

/// The partitions whose nodes a request may use. Nothing means any node.
using Partitions = std::optional<std::set<std::string>>;

bool allows(const Partitions& allowed, const std::set<std::string>& of_node);

/// What a request's code needs of a node. It judges each kind of node once.
class CodeNeeds {
 public:
  CodeNeeds() = default;
  explicit CodeNeeds(image::Points points) : points_(std::move(points)) {}

  /// Empty if a node with those features can run the code.
  [[nodiscard]] const std::string& why_unfit(
      const std::shared_ptr<const image::Features>& features) const;
  [[nodiscard]] const image::Points& points() const { return points_; }

 private:
  image::Points points_;
  mutable std::map<std::shared_ptr<const image::Features>, std::string> verdicts_;
};

/// The nodes that a request may use.
struct NodeSelector {
  Partitions partitions{};
  CodeNeeds needs{};
  std::set<std::string> only{};  ///< Empty means any.
  std::set<std::string> except{};

  [[nodiscard]] bool allows_name(const std::string& node) const {
    return (only.empty() || names_node(only, node)) && !names_node(except, node);
  }
  [[nodiscard]] bool covers(const std::string& node, const NodeResources& resources) const {
    return allows_name(node) && allows(partitions, resources.slurm_plans.partitions) &&
           needs.why_unfit(resources.features).empty();
  }
  bool operator<(const NodeSelector& other) const {
    return std::tie(partitions, needs.points(), only, except) <
           std::tie(other.partitions, other.needs.points(), other.only, other.except);
  }
};

/// Nodes that can be had on demand.
struct PilotCapacity {
  unsigned nodes = 0;
  unsigned cores = 0;  ///< Of each.
  Bytes memory = 0;
};

/// Every node's resources, indexed so that finding room scans no list of nodes.
class Inventory {
 public:
  /// What is leased or idle on the nodes that are not drained.
  struct Totals {
    std::uint64_t cores = 0;
    std::uint64_t idle_cores = 0;
    Bytes memory = 0;
    Bytes idle_memory = 0;
    std::uint64_t drained = 0;  ///< How many are.
    std::uint64_t job_cores = 0;
  };
  struct Share {
    std::string node;
    unsigned workers = 0;
  };

  void add(const std::string& node, NodeResources resources, const image::Features& features);
  void remove(const std::string& node);
  /// The only way to alter a resources, so that the index stays true. `alter` must not throw.
  template <class Alter>
  void change(const std::string& node, const Alter& alter) {
    NodeResources& resources = nodes_.at(node);
    unlist(node, resources);
    alter(resources);
    list(node, resources);
  }

  [[nodiscard]] const std::map<std::string, NodeResources>& nodes() const { return nodes_; }
  [[nodiscard]] const Totals& totals() const { return totals_; }

  using Filter = std::function<bool(const std::string& node, const NodeResources&)>;
  /// Room for as many of `workers` as fit now: on few nodes, unless they are to be spread. Memory
  /// goes where most is idle, which jobs are least likely to want back.
  [[nodiscard]] std::vector<Share> find_room(const WorkerSpec& spec, unsigned workers,
                                             const NodeSelector& selector,
                                             const Filter& accepts) const;
  /// Why `workers` would not fit even an idle cluster; empty if they would, or if it has no node
  /// to judge by.
  [[nodiscard]] std::string why_never(const WorkerSpec& spec, unsigned workers,
                                      const NodeSelector& selector) const;
  /// Why none of the nodes is within reach by its name and its features; empty if one is, or there
  /// are none.
  [[nodiscard]] std::string why_none_fits(const NodeSelector& selector) const;

 private:
  /// The nodes that have some to give, by how much.
  using Index = std::map<std::pair<std::uint64_t, std::string>, const NodeResources*>;
  /// How many nodes there are with each number of cores, amount of memory, set of partitions and
  /// features.
  using Kinds = std::map<
      std::tuple<unsigned, Bytes, std::set<std::string>, std::shared_ptr<const image::Features>>,
      std::uint64_t>;

  void list(const std::string& node, const NodeResources& resources);
  void unlist(const std::string& node, const NodeResources& resources);
  [[nodiscard]] std::map<std::string, const NodeResources*> named(
      const std::set<std::string>& names) const;
  /// Those of the nodes whose names it allows.
  [[nodiscard]] Kinds kinds_named_by(const NodeSelector& selector) const;
  [[nodiscard]] std::string why_no_name_fits(const NodeSelector& selector) const;

  std::map<std::string, NodeResources> nodes_;
  Index by_idle_cores_;
  Index by_idle_memory_;
  Kinds kinds_;
  Totals totals_;
};

/// Why `workers` would not fit all of those nodes; empty if they would.
std::string why_never(const WorkerSpec& spec, unsigned workers, const PilotCapacity& pilots);

}  // namespace fallow::manager
