#include "executor/daemon/book.hpp"

#include "common/base/fail.hpp"

namespace fallow::executor {

const Grant& Book::admit(std::uint64_t id) {
  const Grant& grant = offered_.at(id);
  const std::set<unsigned> wanted(grant.cores.begin(), grant.cores.end());
  if (grant.workers == 0 || wanted.empty() || wanted.size() != grant.cores.size() ||
      wanted.size() % grant.workers != 0 || *wanted.rbegin() >= cores_) {
    fail(ErrorCode::protocol, "the manager's grant does not fit this node");
  }
  const auto is_held = [this](unsigned core) { return held_.contains(core); };
  if (admitted_.contains(grant.id) || std::ranges::any_of(wanted, is_held) ||
      grant.memory_per_worker > idle_memory_ / grant.workers) {
    fail(ErrorCode::no_capacity, "the grant's cores or memory have gone to another lease");
  }
  held_.insert(wanted.begin(), wanted.end());
  idle_memory_ -= grant.workers * grant.memory_per_worker;
  return admitted_.insert(offered_.extract(id)).position->second;
}

void Book::extend(std::uint64_t id, Time ends) {
  for (auto* grants : {&offered_, &admitted_}) {
    if (const auto found = grants->find(id); found != grants->end())
      found->second.ends = std::max(found->second.ends, ends);
  }
}

void Book::release(std::uint64_t id) {
  const auto entry = admitted_.extract(id);
  if (!entry) return;
  for (const unsigned core : entry.mapped().cores) held_.erase(core);
  idle_memory_ += entry.mapped().workers * entry.mapped().memory_per_worker;
}

}  // namespace fallow::executor
