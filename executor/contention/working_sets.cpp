#include "executor/contention/working_sets.hpp"

#include "common/base/affinity.hpp"

namespace fallow::executor {
namespace {

/// More than one core's share of the last cache, on most servers.
constexpr Bytes kMemoryBound = 8 * kMiB;
constexpr Duration kMostClearing = 10ms;

}  // namespace

void WorkingSetSample::begin() {
  const Time deadline = Clock::now() + kMostClearing;
  auto worker = workers.begin();
  for (; worker != workers.end() && Clock::now() < deadline; ++worker) {
    const ScopedAffinity there(worker->cpus);
    const Time began = Clock::now();
    clear_touched_memory(worker->processes);
    worker->cost = Clock::now() - began;
  }
  workers.erase(worker, workers.end());
}

void WorkingSetSample::end() {
  for (Worker& worker : workers) {
    const ScopedAffinity there(worker.cpus);
    const Time began = Clock::now();
    const TouchedMemory touched = touched_memory(worker.processes);
    worker.cost += Clock::now() - began;
    worker.is_memory_bound = touched.surely > kMemoryBound ||
                             (worker.is_in_a_call && touched.in_huge_pages > kMemoryBound);
  }
}

}  // namespace fallow::executor
