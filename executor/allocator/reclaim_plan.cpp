#include "executor/allocator/reclaim_plan.hpp"

#include <algorithm>

namespace fallow::executor {
namespace {

/// A worker that is paused, or cannot stay as it is.
struct Displaced {
  WorkerRef worker;
  const Grant* grant;
  WorkerFacts facts{};
  bool fits_paused = false;

  [[nodiscard]] bool is_paused() const { return grant->paused.contains(worker.second); }
};

/// Its own first, and then the nearest, which most likely share its memory's NUMA node.
std::vector<unsigned> choose_cores(const Displaced& each, const NodeAllocator& allocator,
                                   const std::set<unsigned>& idle) {
  const std::span own = each.grant->cores_of(each.worker.second);
  const auto is_lent = [&](unsigned core) { return !allocator.lendable().withheld.contains(core); };
  std::vector<unsigned> cores(idle.begin(), idle.end());
  if (!each.is_paused()) std::ranges::copy_if(own, std::back_inserter(cores), is_lent);
  if (cores.size() < own.size()) return {};
  std::ranges::sort(cores, {}, [&](unsigned core) {
    const unsigned distance = std::max(core, own.front()) - std::min(core, own.front());
    return std::tuple(std::ranges::count(own, core) == 0, distance, core);
  });
  cores.resize(own.size());
  std::ranges::sort(cores);
  return cores;
}

/// Returns the memory that the others leave.
Bytes find_displaced(const NodeAllocator& allocator, const std::set<WorkerRef>& settling,
                     std::vector<Displaced>& displaced) {
  std::set<std::pair<Bytes, WorkerRef>> staying;
  Bytes memory = 0;
  for (const auto& [id, grant] : allocator.admitted()) {
    for (unsigned worker = 0; worker < grant.workers; ++worker) {
      if (grant.reclaimed.contains(worker) || settling.contains({id, worker})) continue;
      if (grant.is_running(worker) && allocator.may_lend(grant.user, grant.cores_of(worker))) {
        staying.insert({grant.memory_per_worker, {id, worker}});
        memory += grant.memory_per_worker;
      } else {
        displaced.push_back({{id, worker}, &grant});
      }
    }
  }
  // As few as will do, and of those that would, the smallest.
  const Bytes lendable = allocator.lendable().lendable_memory;
  while (memory > lendable) {
    auto chosen = staying.lower_bound({memory - lendable, {}});
    if (chosen == staying.end()) --chosen;
    memory -= chosen->first;
    const WorkerRef worker = staying.extract(chosen).value().second;
    displaced.push_back({worker, &allocator.admitted().at(worker.first)});
  }
  return lendable - memory;
}

/// What no worker holds or needs.
struct Spare {
  std::set<unsigned> cores;
  Bytes memory = 0;

  /// A paused worker must not take what has been freed for another user.
  void leave_offers(const NodeAllocator& allocator) {
    for (const auto& [id, offer] : allocator.offered()) {
      for (const unsigned core : offer.cores) cores.erase(core);
      memory -= std::min(memory, offer.held_memory());
    }
  }
};

bool are_of_one_lease(const Grant& one, const Grant& other) {
  return one.user == other.user && one.lease == other.lease;
}

bool has_step(const std::vector<ReclaimStep>& steps, WorkerRef worker) {
  return std::ranges::count(steps, worker, &ReclaimStep::worker) > 0;
}

/// The idle workers of a grant's lease, with the memory that each would free. There are none while
/// any of its workers is giving up its cores.
std::multimap<Bytes, WorkerRef> find_idle(const Grant& of_lease, const NodeAllocator& allocator,
                                          const WorkerView& workers,
                                          const std::vector<ReclaimStep>& steps) {
  using enum WorkerUse::Way;
  std::multimap<Bytes, WorkerRef> idle;
  for (const auto& [id, grant] : allocator.admitted()) {
    if (!are_of_one_lease(grant, of_lease)) continue;
    for (unsigned worker = 0; worker < grant.workers; ++worker) {
      if (!grant.is_running(worker)) continue;
      const WorkerUse use = workers.use_of({id, worker});
      if (workers.settling.contains({id, worker}) || (use.way == asked && use.is_idle)) return {};
      if (!use.is_idle || use.way == none || has_step(steps, {id, worker})) continue;
      const Bytes kept = use.way == pause ? workers.facts_of({id, worker}).resident : 0;
      idle.emplace(grant.memory_per_worker - std::min(kept, grant.memory_per_worker),
                   WorkerRef{id, worker});
    }
  }
  return idle;
}

/// Has idle workers yield to the `waiting` workers of their lease.
void plan_swaps(const std::vector<const Displaced*>& waiting, Bytes memory,
                const NodeAllocator& allocator, const WorkerView& workers,
                std::vector<ReclaimStep>& steps) {
  std::map<std::pair<UserId, std::string>, std::multimap<Bytes, WorkerRef>> idle_by_lease;
  for (const Displaced* each : waiting) {
    const Grant& grant = *each->grant;
    const auto [entry, is_new] = idle_by_lease.try_emplace({grant.user, grant.lease});
    auto& idle = entry->second;
    if (is_new) idle = find_idle(grant, allocator, workers, steps);
    const Bytes more = grant.memory_per_worker - each->facts.resident;
    if (idle.empty() || memory + idle.rbegin()->first < more) continue;
    const auto [freed, worker] = *idle.rbegin();
    idle.erase(std::prev(idle.end()));
    memory = memory + freed - more;
    steps.push_back({worker, ReclaimStep::Kind::yield, {}, each->worker});
  }
}

/// Moves, resumes, pauses or ends each. Returns those that stay paused though calls wait for them.
std::vector<const Displaced*> plan_displaced(const std::vector<Displaced>& displaced,
                                             const NodeAllocator& allocator, Spare& spare,
                                             std::vector<ReclaimStep>& steps) {
  std::vector<const Displaced*> waiting;
  for (const Displaced& each : displaced) {
    const Bytes limit = each.grant->memory_per_worker;
    const Bytes more = limit - (each.fits_paused ? std::min(each.facts.resident, limit) : 0);
    const bool may_run =
        each.facts.can_move && (!each.is_paused() || allocator.may_resume(each.grant->user));
    Spare usable = spare;
    if (each.is_paused()) usable.leave_offers(allocator);
    std::vector<unsigned> cores;
    if (may_run && more <= usable.memory) cores = choose_cores(each, allocator, usable.cores);
    if (!cores.empty()) {
      spare.memory -= more;
      for (const unsigned core : cores) spare.cores.erase(core);
      steps.push_back({each.worker, ReclaimStep::Kind::run, std::move(cores)});
    } else if (!each.fits_paused) {
      steps.push_back({each.worker, ReclaimStep::Kind::end});
    } else if (!each.is_paused()) {
      steps.push_back({each.worker, ReclaimStep::Kind::pause});
    } else if (may_run && each.facts.progress > 0s) {
      waiting.push_back(&each);
    }
  }
  return waiting;
}

/// It may have gone, or changed, since the manager's survey.
bool can_yield(WorkerRef worker, const NodeAllocator& allocator, const WorkerView& workers) {
  const auto grant = allocator.admitted().find(worker.first);
  if (grant == allocator.admitted().end() || worker.second >= grant->second.workers ||
      !grant->second.is_running(worker.second) || workers.settling.contains(worker))
    return false;
  const WorkerUse::Way way = workers.use_of(worker).way;
  return way == WorkerUse::Way::pause || way == WorkerUse::Way::ask;
}

using YieldKind = node::Yieldable::Kind;

std::optional<YieldKind> kind_of(const WorkerUse& use, bool is_settling, Duration min_run_time) {
  if (is_settling || use.way == WorkerUse::Way::asked) return YieldKind::leaving;
  if (use.way == WorkerUse::Way::none || use.run_time < min_run_time) return {};
  if (use.is_idle) return YieldKind::idle;
  return use.way == WorkerUse::Way::pause ? YieldKind::pausable : YieldKind::unpausable;
}

/// By kind, and then by progress.
using SortedYieldable = std::multimap<std::pair<YieldKind, Duration>, node::Yieldable>;

void add_yieldable(WorkerRef worker, Bytes limit, const WorkerView& workers, Duration min_run_time,
                   SortedYieldable& sorted) {
  const WorkerUse use = workers.use_of(worker);
  const auto kind = kind_of(use, workers.settling.contains(worker), min_run_time);
  if (!kind) return;
  // A client gives up a paused worker that has nothing to lose.
  const bool is_kept = kind == YieldKind::pausable || (kind == YieldKind::idle && use.was_kept);
  const WorkerFacts facts =
      is_kept || kind == YieldKind::unpausable ? workers.facts_of(worker) : WorkerFacts();
  // Idle workers that are kept come after the other idle ones.
  sorted.insert(
      {{*kind, facts.progress + Duration(is_kept ? 1 : 0)},
       {worker.first, worker.second, *kind, is_kept ? std::min(facts.resident, limit) : 0}});
}

}  // namespace

std::vector<ReclaimStep> plan_reclaim(const NodeAllocator& allocator, const WorkerView& workers,
                                      const std::set<WorkerRef>& chosen) {
  std::vector<Displaced> displaced;
  Bytes memory = find_displaced(allocator, workers.settling, displaced);
  for (Displaced& each : displaced) {
    if (!each.grant->is_memory() && allocator.may_lend(each.grant->user, {}))
      each.facts = workers.facts_of(each.worker);
    if (each.is_paused()) each.facts.resident = each.grant->memory_of(each.worker.second);
  }
  std::ranges::sort(displaced, {}, [](const Displaced& each) {
    return std::pair(-each.facts.progress, each.worker);
  });

  // To keep a worker's progress comes before letting another run.
  for (Displaced& each : displaced) {
    each.fits_paused = each.facts.can_pause && each.facts.resident <= memory;
    if (each.fits_paused) memory -= each.facts.resident;
  }
  for (const auto& [id, worker] : workers.settling)
    memory -= std::min(memory, allocator.admitted().at(id).memory_of(worker));

  std::vector<ReclaimStep> steps;
  Spare spare{displaced.empty() ? std::set<unsigned>() : allocator.idle_cores(), memory};
  const std::vector<const Displaced*> waiting = plan_displaced(displaced, allocator, spare, steps);
  for (const WorkerRef& worker : chosen) {
    if (!has_step(steps, worker) && can_yield(worker, allocator, workers))
      steps.push_back({worker, ReclaimStep::Kind::yield});
  }
  spare.leave_offers(allocator);
  // While the node lends nothing, no worker would be resumed.
  if (allocator.lendable().reason.empty())
    plan_swaps(waiting, spare.memory, allocator, workers, steps);
  return steps;
}

bool awaits_idle_worker(const NodeAllocator& allocator) {
  const auto& grants = allocator.admitted();
  return std::ranges::any_of(grants, [&](const auto& one) {
    return !one.second.paused.empty() && std::ranges::any_of(grants, [&](const auto& other) {
      return other.second.running_workers() > 0 && are_of_one_lease(one.second, other.second);
    });
  });
}

std::vector<node::Yieldable> list_yieldable(const NodeAllocator& allocator,
                                            const WorkerView& workers, Duration min_run_time) {
  SortedYieldable sorted;
  for (const auto& [id, grant] : allocator.admitted()) {
    for (unsigned worker = 0; worker < grant.workers && !grant.is_memory(); ++worker) {
      if (grant.is_running(worker))
        add_yieldable({id, worker}, grant.memory_per_worker, workers, min_run_time, sorted);
    }
  }
  std::vector<node::Yieldable> list;
  for (const auto& [order, worker] : sorted) list.push_back(worker);
  return list;
}

}  // namespace fallow::executor
