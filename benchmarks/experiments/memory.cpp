// Reads and writes of leased memory, beside the bare transport to the same node.
#include <thread>

#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/fixture.hpp"
#include "common/base/affinity.hpp"

namespace fallow::bench {
namespace {

/// The baseline's far end must be asleep while the store may want its core.
constexpr Duration kFarEndHotFor = 200us;

Memory lease_memory_beside(const Study& study, const WorkerInfo& worker) {
  const LeaseOptions& lease = study.options().lease;
  return study.client().lease_memory({.size = study.options().largest,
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

void measure_access(Study& study, Stand& stand, const Memory& memory, std::size_t size,
                    bool is_read) {
  const Buffer local = memory.buffer(size);
  std::ranges::fill(local, std::byte{7});
  memory.write(0, local);
  const Trips trips = [&](std::size_t count) {
    for (; count > 0; --count) is_read ? memory.read(0, local) : memory.write(0, local);
  };
  const Pace pace = stand.pace_for(trips);
  const Payloads payloads(stand.lease(), size);
  const bool is_shared = study.transport() == "shm";
  if (!is_shared) stand.open_path(is_read ? Shape{8, size} : Shape{size, 8}, payloads);
  Result result = stand.result(is_read ? "read" : "write");
  result.worker = "";
  result.bytes = size;
  result.x = size;
  result.baseline = is_shared ? "memcpy" : stand.name_of_path();
  const Runner product = [&] {
    std::this_thread::sleep_for(2 * kFarEndHotFor);
    return sample_run(pace, trips);
  };
  result.samples = alternate(
      study.length(), product, is_shared ? bare_copies(payloads, local, is_read, pace) : [&] {
        return stand.run_path(pace);
      });
  Result& kept = study.add(std::move(result));
  kept.figures = {{"rate", *kept.x * 1e9 / kept.times.median.value, Unit::bytes_per_second},
                  {"of baseline", 1 / kept.ratio.median.value, Unit::share}};
}

}  // namespace

void measure_memory(Study& study) {
  LeaseOptions options = study.one_worker(Code::baselines, Polling::adaptive);
  options.hot_for = kFarEndHotFor;
  Stand stand(study, options);
  study.attempt("Leased memory over " + study.transport(), [&] {
    const Memory memory = lease_memory_beside(study, stand.worker());
    // Over loopback the kernel would wake it on our own core, and the baseline has two.
    if (stand.result("").place.is_this_machine)
      move_process(memory.stores().at(0).pid, stand.worker().cpus);
    for (const bool is_read : {true, false}) {
      for (const std::size_t size : study.sizes(8))
        measure_access(study, stand, memory, size, is_read);
    }
  });
}

}  // namespace fallow::bench
