#include "manager/scheduler/share_plan.hpp"

#include <algorithm>
#include <span>

namespace fallow::manager {
namespace {

using Kind = node::Yieldable::Kind;

struct Candidate {
  node::Yieldable worker;
  const Grant* grant;
};

/// One node, as it would be after the steps so far.
struct NodeDraft {
  std::string name;
  const NodeResources* resources;
  std::vector<Candidate> candidates{};
  NodeResources::Freed freed{};
};

/// What makes room for more of the claim's workers on one node.
struct Step {
  std::string node;
  std::vector<node::Yieldable> chosen;
  unsigned workers = 0;
};

class Planner {
 public:
  Planner(const Claim& claim, std::uint64_t share, const YieldableByNode& yieldable,
          const Placement& placement)
      : spec_(claim.open.request.spec),
        share_(share),
        memory_left_(placement.quota_left(claim.open.request.lease.user).memory) {
    for (const auto& [node, workers] : yieldable) {
      if (!placement.could_use(claim.open.request, node)) continue;
      NodeDraft draft{node, &placement.inventory().nodes().at(node)};
      for (node::Yieldable worker : workers) {
        const Grant* grant = placement.find_grant(node, GrantId{worker.grant});
        if (grant == nullptr || grant->cores.empty()) continue;
        worker.kept_memory = std::min(worker.kept_memory, grant->memory_per_worker);
        draft.candidates.push_back({worker, grant});
        held_[grant->lease.user] = placement.holdings().of(grant->lease.user).held.cores;
      }
      nodes_.push_back(std::move(draft));
    }
  }

  std::vector<Step> find_steps(unsigned wanted) {
    std::vector<Step> steps;
    for (const Kind kind : {Kind::idle, Kind::pausable, Kind::leaving, Kind::unpausable}) {
      std::map<UserId, std::size_t> next_node;
      for (const auto& [user, cores] : held_) next_node[user] = 0;
      while (wanted > 0 && !next_node.empty()) {
        const auto furthest = std::ranges::max_element(
            next_node, {}, [this](const auto& entry) { return held_.at(entry.first); });
        auto& [user, node] = *furthest;
        if (held_.at(user) <= share_ || node == nodes_.size()) {
          next_node.erase(furthest);
        } else if (std::optional<Step> step = try_step(nodes_[node], user, kind)) {
          step->workers = std::min(step->workers, wanted);
          wanted -= step->workers;
          steps.push_back(std::move(*step));
        } else {
          ++node;
        }
      }
    }
    return steps;
  }

 private:
  /// Takes the fewest of the node's workers that make room, none of a later kind than `last`, and
  /// the user's before others'.
  std::optional<Step> try_step(NodeDraft& node, UserId user, Kind last) {
    std::vector<Candidate> usable;
    for (const bool own : {true, false}) {
      std::ranges::copy_if(node.candidates, std::back_inserter(usable), [&](const Candidate& each) {
        return each.worker.kind <= last && (each.grant->lease.user == user) == own;
      });
      if (usable.empty()) return {};
    }

    const unsigned room = node.resources->room_for(spec_, node.freed);
    NodeResources::Freed freed = node.freed;
    std::map<UserId, std::uint64_t> taken;
    std::vector<node::Yieldable> chosen;
    for (const auto& [worker, grant] : usable) {
      if (node.resources->room_for(spec_, freed) > room) break;
      const UserId owner = grant->lease.user;
      if (held_.at(owner) <= share_ + taken[owner]) continue;
      taken[owner] += grant->cores_per_worker;
      freed = {freed.cores + grant->cores_per_worker,
               freed.memory + grant->memory_per_worker - worker.kept_memory,
               freed.kept_memory + worker.kept_memory};
      chosen.push_back(worker);
    }
    const unsigned new_room = node.resources->room_for(spec_, freed);
    const Bytes memory = node.resources->memory_for(spec_, freed);
    if (new_room <= room || memory > memory_left_) return {};

    memory_left_ -= std::min(memory_left_, (new_room - room) * memory);
    node.freed = freed;
    for (const auto& [owner, cores] : taken) held_.at(owner) -= std::min(held_.at(owner), cores);
    std::erase_if(node.candidates, [&](const Candidate& each) {
      return std::ranges::count(chosen, each.worker) > 0;
    });
    return Step{node.name, std::move(chosen), new_room - room};
  }

  const WorkerSpec& spec_;
  std::uint64_t share_;
  Bytes memory_left_;  ///< Of the claimant's quota.
  std::vector<NodeDraft> nodes_;
  std::map<UserId, std::uint64_t> held_;
};

/// Adds steps that are of use only together. While one of them waits for a call to end, nothing is
/// paused for it.
void add_together(std::span<const Step> steps, SharePlan& plan) {
  bool must_wait = false;
  for (const Step& step : steps) {
    for (const node::Yieldable& worker : step.chosen) must_wait |= worker.kind >= Kind::leaving;
  }
  for (const Step& step : steps) {
    for (const node::Yieldable& worker : step.chosen) {
      if (!must_wait || worker.kind == Kind::unpausable) plan.chosen[step.node].push_back(worker);
    }
    if (!must_wait) plan.workers += step.workers;
  }
}

}  // namespace

SharePlan plan_share(const Claim& claim, std::uint64_t share, const YieldableByNode& yieldable,
                     const Placement& placement) {
  const unsigned room = placement.room_for(claim.open.request, claim.most);
  const std::vector<Step> steps =
      Planner(claim, share, yieldable, placement).find_steps(claim.most - room);
  // The first steps give the fewest workers that are of use.
  std::size_t first = 0;
  for (unsigned workers = room; workers < claim.open.least(); workers += steps[first++].workers) {
    if (first == steps.size()) return {};
  }
  SharePlan plan;
  add_together(std::span(steps).first(first), plan);
  if (first > 0 && plan.workers == 0) return plan;
  for (const Step& step : std::span(steps).subspan(first)) add_together({&step, 1}, plan);
  return plan;
}

}  // namespace fallow::manager
