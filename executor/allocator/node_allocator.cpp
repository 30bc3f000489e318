#include "executor/allocator/node_allocator.hpp"

#include <algorithm>

#include "common/base/fail.hpp"

namespace fallow::executor {

std::vector<unsigned> Grant::held_cores() const {
  std::vector<unsigned> held;
  for (unsigned worker = 0; worker < workers; ++worker) {
    if (is_running(worker)) std::ranges::copy(cores_of(worker), std::back_inserter(held));
  }
  return held;
}

Bytes Grant::memory_of(unsigned worker) const {
  if (paused.contains(worker)) return paused.at(worker).resident;
  return reclaimed.contains(worker) ? 0 : memory_per_worker;
}

Bytes Grant::paused_memory() const {
  Bytes sum = 0;
  for (const auto& [worker, pause] : paused) sum += pause.resident;
  return sum;
}

unsigned Grant::paused_for_share() const {
  return static_cast<unsigned>(
      std::ranges::count_if(paused, [](const auto& entry) { return entry.second.is_for_share; }));
}

std::set<unsigned> NodeAllocator::idle_cores() const {
  std::set<unsigned> idle;
  for (unsigned core = 0; core < cores_ && lendable_.reason.empty(); ++core) {
    if (!held_.contains(core) && !lendable_.withheld.contains(core)) idle.insert(core);
  }
  return idle;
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

Grant& NodeAllocator::free_resources(WorkerRef worker) {
  Grant& grant = admitted_.at(worker.first);
  held_memory_ -= grant.memory_of(worker.second);
  if (grant.is_running(worker.second)) {
    for (const unsigned core : grant.cores_of(worker.second)) held_.erase(core);
  }
  grant.paused.erase(worker.second);
  return grant;
}

void NodeAllocator::shrink(WorkerRef worker) {
  free_resources(worker).reclaimed.insert(worker.second);
}

void NodeAllocator::pause(WorkerRef worker, Pause pause) {
  Grant& grant = free_resources(worker);
  pause.resident = std::min(pause.resident, grant.memory_per_worker);
  grant.paused[worker.second] = pause;
  held_memory_ += pause.resident;
}

void NodeAllocator::place(WorkerRef worker, const std::vector<unsigned>& cores) {
  Grant& grant = free_resources(worker);
  std::ranges::copy(cores, &grant.cores.at(worker.second * grant.cores_per_worker()));
  held_.insert(cores.begin(), cores.end());
  held_memory_ += grant.memory_per_worker;
}

void NodeAllocator::release(std::uint64_t id) {
  if (!admitted_.contains(id)) return;
  for (unsigned worker = 0; worker < admitted_.at(id).workers; ++worker) shrink({id, worker});
  admitted_.erase(id);
}

}  // namespace fallow::executor
