// Ranks with uneven work, which offload to one shared lease.
#include <future>
#include <thread>

#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/measure/pairs.hpp"

namespace fallow::bench {
namespace {

/// The tasks sleep, so that the ranks need no cores beside the workers'.
constexpr Duration kTask = 4ms;
constexpr int kMostWorkers = 8;
/// The tasks of each rank and worker, if the work is perfectly balanced.
constexpr int kShare = 60;
constexpr int kHeavyRanks = 2;
constexpr int kLightRanks = 2;

void run_rank(const Function& nap, int tasks) {
  std::vector<Pending> offloaded;
  for (int task = 0; task < tasks; ++task) {
    if (auto call = nap.try_submit(std::as_bytes(std::span(&kTask, 1)), Function::Output())) {
      offloaded.push_back(std::move(*call));
    } else {
      std::this_thread::sleep_for(kTask);
    }
  }
  for (const Pending& call : offloaded) call.get();
}

}  // namespace

void measure_sharing(BenchRun& bench_run) {
  const int workers = std::min(bench_run.idle_cores(), kMostWorkers);
  bench_run.one_worker(Code::plain, Polling::adaptive);  // For the record of its hardware.
  LeaseOptions options = bench_run.many_workers(Code::plain, workers);
  options.shared = true;
  const Lease owner = bench_run.client().lease(options);
  std::vector<Lease> guests;
  while (guests.size() < kHeavyRanks + kLightRanks)
    guests.push_back(bench_run.client().join(owner.token()));

  constexpr int kLightTasks = 4;
  const int heavy_tasks = kShare * (kHeavyRanks + workers) / kHeavyRanks;
  const auto skewed = [&] {
    std::vector<std::future<void>> ranks;
    for (const Lease& guest : guests) {
      ranks.push_back(std::async(std::launch::async, run_rank, guest.function("nap"),
                                 ranks.size() < kHeavyRanks ? heavy_tasks : kLightTasks));
    }
    for (auto& rank : ranks) rank.get();
  };
  const auto balanced = [] {
    for (int task = 0; task < kShare; ++task) std::this_thread::sleep_for(kTask);
  };
  bench_run.add({.name = "two heavy ranks and two light",
                 .place = bench_run.place_of(owner),
                 .x = workers,
                 .baseline = "perfect balance",
                 .samples = alternate(
                     bench_run.length(), [&] { return Run{time_once(skewed)}; },
                     [&] { return Run{time_once(balanced)}; })});
}

}  // namespace fallow::bench
