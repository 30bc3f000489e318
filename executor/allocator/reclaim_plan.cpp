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
std::vector<unsigned> take_cores(const Displaced& each, const NodeAllocator& allocator,
                                 std::set<unsigned>& idle) {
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
  for (const unsigned core : cores) idle.erase(core);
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

}  // namespace

std::vector<ReclaimStep> plan_reclaim(const NodeAllocator& allocator,
                                      const std::set<WorkerRef>& settling,
                                      const std::function<WorkerFacts(WorkerRef)>& facts_of) {
  std::vector<Displaced> displaced;
  Bytes memory = find_displaced(allocator, settling, displaced);
  for (Displaced& each : displaced) {
    if (!each.grant->is_memory() && allocator.may_lend(each.grant->user, {}))
      each.facts = facts_of(each.worker);
  }
  std::ranges::sort(displaced, {}, [](const Displaced& each) {
    return std::pair(-each.facts.progress, each.worker);
  });

  // To keep a worker's progress comes before letting another run.
  for (Displaced& each : displaced) {
    each.fits_paused = each.facts.can_pause && each.facts.resident <= memory;
    if (each.fits_paused) memory -= each.facts.resident;
  }
  for (const auto& [id, worker] : settling)
    memory -= std::min(memory, allocator.admitted().at(id).memory_of(worker));

  std::vector<ReclaimStep> steps;
  std::set<unsigned> idle = displaced.empty() ? std::set<unsigned>() : allocator.idle_cores();
  for (const Displaced& each : displaced) {
    const Bytes limit = each.grant->memory_per_worker;
    const Bytes more = limit - (each.fits_paused ? std::min(each.facts.resident, limit) : 0);
    std::vector<unsigned> cores;
    if (each.facts.can_move && more <= memory) cores = take_cores(each, allocator, idle);
    if (!cores.empty()) {
      memory -= more;
      steps.push_back({each.worker, ReclaimStep::Kind::run, std::move(cores)});
    } else if (!each.fits_paused) {
      steps.push_back({each.worker, ReclaimStep::Kind::end});
    } else if (!each.is_paused()) {
      steps.push_back({each.worker, ReclaimStep::Kind::pause});
    }
  }
  return steps;
}

}  // namespace fallow::executor
