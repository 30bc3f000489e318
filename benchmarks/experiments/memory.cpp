// Reads and writes of leased memory, beside the bare transport to the same node.
#include <thread>

#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/fixture.hpp"
#include "common/base/affinity.hpp"

namespace fallow::bench {
namespace {

/// The baseline's far end must be asleep while the store may want its core.
constexpr Duration kFarEndHotFor = 200us;

Memory lease_memory_beside(const BenchRun& bench_run, const WorkerInfo& worker) {
  const LeaseOptions& lease = bench_run.options().lease;
  return bench_run.client().lease_memory({.size = bench_run.options().largest,
                                          .wait = 2s,
                                          .transport = worker.transport,
                                          .account = lease.account,
                                          .partition = lease.partition,
                                          .nodes = {worker.node}});
}

/// Within a machine, the least that it can take is a copy to or from shared memory.
Runner bare_copies(const Payloads& payloads, ByteSpan local, bool is_read, const Pace& pace) {
  return [=, there = payloads.memory().request.data()] {
    return sample_run(pace, [&](std::size_t count) {
      for (; count > 0; --count)
        is_read ? std::memcpy(local.data(), there, local.size())
                : std::memcpy(there, local.data(), local.size());
    });
  };
}

void measure_access(BenchRun& bench_run, Fixture& fixture, const Memory& memory, std::size_t size,
                    bool is_read) {
  const Buffer local = memory.buffer(size);
  std::ranges::fill(local, std::byte{7});
  memory.write(0, local);
  const Trips trips = [&](std::size_t count) {
    for (; count > 0; --count) is_read ? memory.read(0, local) : memory.write(0, local);
  };
  const Pace pace = fixture.pace_for(trips);
  const Payloads payloads(fixture.lease(), size);
  const bool is_shared = bench_run.transport() == "shm";
  if (!is_shared) fixture.open_path(is_read ? CallSizes{8, size} : CallSizes{size, 8}, payloads);
  Result result = fixture.result(is_read ? "read" : "write");
  result.worker = "";
  result.bytes = size;
  result.x = size;
  result.baseline = is_shared ? "memcpy" : fixture.name_of_path();
  const Runner product = [&] {
    std::this_thread::sleep_for(2 * kFarEndHotFor);
    return sample_run(pace, trips);
  };
  result.samples = alternate(
      bench_run.length(), product, is_shared ? bare_copies(payloads, local, is_read, pace) : [&] {
        return fixture.run_path(pace);
      });
  Result& kept = bench_run.add(std::move(result));
  kept.figures = {{"rate", *kept.x * 1e9 / kept.times.median.value, Unit::bytes_per_second},
                  {"of baseline", 1 / kept.ratio.median.value, Unit::share}};
}

}  // namespace

void measure_memory(BenchRun& bench_run) {
  LeaseOptions options = bench_run.one_worker(Code::baselines, Polling::adaptive);
  options.hot_for = kFarEndHotFor;
  Fixture fixture(bench_run, options);
  bench_run.attempt("Leased memory over " + bench_run.transport(), [&] {
    const Memory memory = lease_memory_beside(bench_run, fixture.worker());
    // Over loopback the kernel would wake it on our own core, and the baseline has two.
    if (fixture.result("").place.is_this_machine)
      move_process(memory.stores().at(0).pid, fixture.worker().cpus);
    for (const bool is_read : {true, false}) {
      for (const std::size_t size : bench_run.sizes(8))
        measure_access(bench_run, fixture, memory, size, is_read);
    }
  });
}

}  // namespace fallow::bench
