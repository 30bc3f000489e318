#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "common/resources/slurm_view.hpp"

namespace fallow::executor {

/// A worker that holds no cores.
struct Pause {
  Bytes resident = 0;         ///< All the memory that it holds.
  bool is_for_share = false;  ///< Its cores went to another user, and not to a job.
};

/// The part of a lease that is on this node.
struct Grant {
  std::uint64_t id = 0;
  std::string lease{};
  UserId user = 0;
  std::string label{};
  unsigned workers = 0;
  std::vector<unsigned> cores{};  ///< Worker by worker.
  Bytes memory_per_worker = 0;
  Time ends{};
  std::string account{};
  std::set<unsigned> reclaimed{};  ///< Workers whose cores and memory it no longer holds.
  std::map<unsigned, Pause> paused{};

  /// Its workers are stores, and have no cores.
  [[nodiscard]] bool is_memory() const { return cores.empty(); }
  [[nodiscard]] std::size_t cores_per_worker() const { return cores.size() / workers; }
  [[nodiscard]] std::span<const unsigned> cores_of(unsigned worker) const {
    return std::span(cores).subspan(worker * cores_per_worker(), cores_per_worker());
  }
  [[nodiscard]] bool is_running(unsigned worker) const {
    return !reclaimed.contains(worker) && !paused.contains(worker);
  }
  [[nodiscard]] unsigned running_workers() const {
    return workers - static_cast<unsigned>(reclaimed.size() + paused.size());
  }
  [[nodiscard]] bool is_all_reclaimed() const { return reclaimed.size() == workers; }
  [[nodiscard]] Bytes memory_of(unsigned worker) const;
  [[nodiscard]] Bytes paused_memory() const;
  [[nodiscard]] unsigned paused_for_share() const;
  [[nodiscard]] Bytes held_memory() const {
    return running_workers() * memory_per_worker + paused_memory();
  }
  [[nodiscard]] std::vector<unsigned> held_cores() const;
};

/// A grant's id, and a worker's position in it.
using WorkerRef = std::pair<std::uint64_t, unsigned>;

/// Which grants hold this node's cores and memory. This, not the manager's scheduler, is the truth:
/// whatever a manager offers, a core is admitted once, and only while it may be lent. Not
/// thread-safe.
class NodeAllocator {
 public:
  NodeAllocator(std::size_t cores, Bytes memory)
      : cores_(cores), lendable_(node::Lendable::whole(static_cast<unsigned>(cores), memory)) {}

  void offer(const Grant& grant) { offered_[grant.id] = grant; }
  /// Returns whether it was on offer.
  bool lapse(std::uint64_t id) { return offered_.erase(id) > 0; }
  /// The manager has forgotten its offers and its orders.
  void on_manager_lost() {
    offered_.clear();
    reserved_for_.reset();
  }
  /// Meanwhile no other user's paused workers are resumed.
  void reserve_for(std::optional<UserId> user) { reserved_for_ = user; }
  [[nodiscard]] bool may_resume(UserId user) const { return reserved_for_.value_or(user) == user; }

  /// Takes all of an offer, or throws and takes nothing.
  const Grant& admit(std::uint64_t id);
  /// Never shortens a grant.
  void extend(std::uint64_t id, Time ends);
  /// Frees the cores and memory of a worker that is dead.
  void shrink(WorkerRef worker);
  /// Frees the cores of a worker that is frozen, and the memory that it does not use.
  void pause(WorkerRef worker, Pause pause);
  /// Gives a running or paused worker these cores, which are idle or its own.
  void place(WorkerRef worker, const std::vector<unsigned>& cores);
  void release(std::uint64_t id);

  void set_lendable(node::Lendable lendable) { lendable_ = std::move(lendable); }
  [[nodiscard]] bool may_lend(UserId user, std::span<const unsigned> cores) const;
  /// Those that may be given to a worker now.
  [[nodiscard]] std::set<unsigned> idle_cores() const;

  [[nodiscard]] const node::Lendable& lendable() const { return lendable_; }
  [[nodiscard]] bool holds_nothing() const { return held_.empty() && held_memory_ == 0; }
  /// What neither a job nor a lease has.
  [[nodiscard]] Bytes idle_memory() const {
    return lendable_.lendable_memory - std::min(lendable_.lendable_memory, held_memory_);
  }
  [[nodiscard]] const std::set<unsigned>& held_cores() const { return held_; }
  [[nodiscard]] const std::map<std::uint64_t, Grant>& offered() const { return offered_; }
  [[nodiscard]] const std::map<std::uint64_t, Grant>& admitted() const { return admitted_; }

 private:
  Grant& free_resources(WorkerRef worker);

  std::size_t cores_;
  node::Lendable lendable_;
  std::optional<UserId> reserved_for_;
  Bytes held_memory_ = 0;
  std::set<unsigned> held_;
  std::map<std::uint64_t, Grant> offered_;
  std::map<std::uint64_t, Grant> admitted_;
};

}  // namespace fallow::executor
