#pragma once

#include <limits>
#include <map>
#include <memory>

#include "common/image/needs.hpp"
#include "common/resources/slurm_view.hpp"

namespace fallow::manager {

/// What one worker needs.
struct WorkerSpec {
  unsigned cores = 1;  ///< 0 for a part of a memory lease.
  Bytes memory = 0;    ///< 0 means the cores' share of the node's memory.
  bool is_spread = false;
  Bytes most_memory = 0;  ///< Of that share. 0 is all of it.

  [[nodiscard]] bool is_memory() const { return cores == 0; }
  /// How many such workers that many cores allow.
  [[nodiscard]] std::uint64_t within(std::uint64_t some_cores) const {
    return is_memory() ? std::numeric_limits<std::uint64_t>::max() : some_cores / cores;
  }
};

/// "4 workers of 2 cores and 1 GiB".
std::string describe(const WorkerSpec& spec, unsigned workers);

/// The remedy for a request of that many workers that is too large.
inline std::string ask_for_less(const WorkerSpec& spec, unsigned workers) {
  return workers > 1 && !spec.is_memory() ? "Ask for less, or set min_workers" : "Ask for less";
}
/// How many workers fit a node of that size, when it is idle.
unsigned workers_on(unsigned cores, Bytes memory, const WorkerSpec& spec);

/// A node's part in Slurm's plans.
struct SlurmPlans {
  std::set<std::string> partitions{};  ///< Those that are lent.
  /// When a job or a reservation is next to start there.
  Time busy_from = Time::max();
};

/// One node's cores and memory.
class NodeResources {
 public:
  /// `domains` gives each core's NUMA node; a core's id is its position there. Workers go to the
  /// `near` ones first.
  NodeResources(std::vector<unsigned> domains, Bytes memory, std::set<unsigned> near = {});

  [[nodiscard]] unsigned cores() const { return static_cast<unsigned>(domains_.size()); }
  [[nodiscard]] unsigned leased_cores() const { return static_cast<unsigned>(leased_.size()); }
  /// Neither leased nor withheld.
  [[nodiscard]] unsigned idle_cores() const { return idle_cores_; }
  [[nodiscard]] unsigned domain_count() const { return static_cast<unsigned>(idle_.size()); }
  [[nodiscard]] Bytes memory() const { return lendable_.memory; }
  [[nodiscard]] Bytes leased_memory() const { return leased_memory_; }
  [[nodiscard]] bool is_leased() const { return !leased_.empty() || leased_memory_ > 0; }
  [[nodiscard]] Bytes idle_memory() const {
    return lendable_.lendable_memory - std::min(lendable_.lendable_memory, leased_memory_);
  }
  [[nodiscard]] const node::Lendable& lendable() const { return lendable_; }
  [[nodiscard]] bool lends() const { return drained.empty() && lendable_.reason.empty(); }

  /// What would be given back if some workers were paused or ended.
  struct Freed {
    unsigned cores;
    Bytes memory;
    Bytes kept_memory;  ///< By the paused ones.
  };
  [[nodiscard]] Bytes memory_for(const WorkerSpec& spec, const Freed& freed = {}) const;
  [[nodiscard]] unsigned room_for(const WorkerSpec& spec, const Freed& freed = {}) const;

  /// Chooses cores for `workers`, each within one NUMA node where it can, and takes them.
  std::vector<unsigned> take(const WorkerSpec& spec, unsigned workers);
  /// Takes these very cores. Throws, and takes nothing, unless all are idle.
  /// `paused` is the part of `memory` that paused workers have.
  void take(const std::vector<unsigned>& cores, Bytes memory, Bytes paused);
  /// For what the node has decided by itself. The cores may be withheld, or on offer.
  void take_anyway(const std::vector<unsigned>& cores, Bytes memory, Bytes paused);
  void give_back(const std::vector<unsigned>& cores, Bytes memory, Bytes paused);
  /// What is leased stays so until it is given back.
  void set_lendable(node::Lendable lendable);

  /// Why an operator wants nothing more of it granted; empty if none does.
  std::string drained;
  SlurmPlans slurm_plans;
  /// Nodes that are alike share one.
  std::shared_ptr<const image::Features> features;

 private:
  void lease(unsigned core);
  void free_unless_held(unsigned core);

  std::vector<unsigned> domains_;
  std::set<unsigned> near_;
  node::Lendable lendable_;
  std::map<unsigned, unsigned> leased_;  ///< By how many grants.
  Bytes leased_memory_ = 0;
  Bytes coreless_memory_ = 0;                    ///< The part of it that memory leases have.
  Bytes paused_memory_ = 0;                      ///< And that paused workers have.
  std::map<unsigned, std::set<unsigned>> idle_;  ///< By NUMA node.
  unsigned idle_cores_ = 0;
};

}  // namespace fallow::manager
