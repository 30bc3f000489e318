#include "executor/allocator/node_allocator.hpp"

#include <algorithm>

#include "common/base/fail.hpp"

namespace fallow::executor {

std::vector<unsigned> Grant::held_cores() const {
  std::vector<unsigned> held;
  for (unsigned worker = 0; worker < workers; ++worker) {
    if (!reclaimed.contains(worker)) std::ranges::copy(cores_of(worker), std::back_inserter(held));
  }
  return held;
}

bool NodeAllocator::may_lend(UserId user, std::span<const unsigned> cores) const {
  return lendable_.owner.value_or(user) == user &&
         std::ranges::none_of(cores,
                              [this](unsigned core) { return lendable_.withheld.contains(core); });
}

const Grant& NodeAllocator::admit(std::uint64_t id) {
  const Grant& grant = offered_.at(id);
  const std::set<unsigned> wanted(grant.cores.begin(), grant.cores.end());
  if (grant.workers == 0 || wanted.size() != grant.cores.size() ||
      wanted.size() % grant.workers != 0 ||
      (grant.is_memory() ? grant.memory_per_worker == 0 : *wanted.rbegin() >= cores_)) {
    fail(ErrorCode::protocol, "the manager's grant does not fit this node");
  }
  const auto is_held = [this](unsigned core) { return held_.contains(core); };
  const auto is_another_users = [&](const auto& other) { return other.second.user != grant.user; };
  if (admitted_.contains(grant.id) || std::ranges::any_of(wanted, is_held) ||
      (lendable_.one_user && std::ranges::any_of(admitted_, is_another_users))) {
    fail(ErrorCode::no_capacity, "the grant's cores have gone to another lease");
  }
  if (!lendable_.reason.empty()) throw Error(ErrorCode::reclaimed, lendable_.reason);
  if (!may_lend(grant.user, grant.cores)) fail(ErrorCode::reclaimed, "a Slurm job needs the cores");
  if (grant.memory_per_worker > idle_memory() / grant.workers) {
    fail(lendable_.job_memory > 0 ? ErrorCode::reclaimed : ErrorCode::no_capacity,
         "the grant's memory has gone to a job or another lease");
  }
  held_.insert(wanted.begin(), wanted.end());
  held_memory_ += grant.workers * grant.memory_per_worker;
  return admitted_.insert(offered_.extract(id)).position->second;
}

void NodeAllocator::extend(std::uint64_t id, Time ends) {
  for (auto* grants : {&offered_, &admitted_}) {
    if (const auto found = grants->find(id); found != grants->end())
      found->second.ends = std::max(found->second.ends, ends);
  }
}

void NodeAllocator::shrink(WorkerRef worker) {
  Grant& grant = admitted_.at(worker.first);
  if (!grant.reclaimed.insert(worker.second).second) return;
  for (const unsigned core : grant.cores_of(worker.second)) held_.erase(core);
  held_memory_ -= grant.memory_per_worker;
}

void NodeAllocator::release(std::uint64_t id) {
  if (!admitted_.contains(id)) return;
  for (unsigned worker = 0; worker < admitted_.at(id).workers; ++worker) shrink({id, worker});
  admitted_.erase(id);
}

std::set<WorkerRef> NodeAllocator::workers_to_reclaim(const std::set<WorkerRef>& leaving) const {
  std::set<WorkerRef> found;
  std::set<std::pair<Bytes, WorkerRef>> staying;
  Bytes memory = 0;
  for (const auto& [id, grant] : admitted_) {
    for (unsigned worker = 0; worker < grant.workers; ++worker) {
      if (grant.reclaimed.contains(worker) || leaving.contains({id, worker})) continue;
      if (may_lend(grant.user, grant.cores_of(worker))) {
        staying.insert({grant.memory_per_worker, {id, worker}});
        memory += grant.memory_per_worker;
      } else {
        found.insert({id, worker});
      }
    }
  }
  // As few as will do, and of those that would, the smallest.
  while (memory > lendable_.lendable_memory) {
    auto chosen = staying.lower_bound({memory - lendable_.lendable_memory, {}});
    if (chosen == staying.end()) --chosen;
    memory -= chosen->first;
    found.insert(staying.extract(chosen).value().second);
  }
  return found;
}

}  // namespace fallow::executor
