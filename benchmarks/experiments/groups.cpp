// Two ranks of a group, beside two of Open MPI on the same cores.
#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/functions/calls.hpp"
#include "benchmarks/peers/mpi.hpp"

namespace fallow::bench {
namespace {

Run run_on_group(const Function& function, Drill drill) {
  const Buffer reply = std::move(function.call_group(bytes_in(drill)).at(0));
  Run run(reply.size() / sizeof(double));
  std::memcpy(run.data(), reply.data(), reply.size());
  return run;
}

void measure_two_ranks(BenchRun& bench_run) {
  LeaseOptions options = bench_run.many_workers(Code::baselines, 2);
  options.spread = bench_run.transport() != "shm";
  options.hot_for = Mpi::kWorkersHotFor;
  options.wait = 2s;
  const Lease lease = bench_run.client().lease(options);
  const std::vector<WorkerInfo> workers = lease.workers();
  const Place place = bench_run.place_of(lease);
  const auto placement = [&](std::size_t rank) {
    return Mpi::Placement{workers.at(rank).node, workers[rank].cpus.at(0)};
  };
  if (place.is_this_machine && placement(0).cpu == placement(1).cpu)
    fail(ErrorCode::no_capacity, "two ranks need two cores");
  Mpi mpi(bench_run, place, workers[1], {placement(0), placement(1)});
  const Function function = lease.function("drill");

  for (const auto& [name, kind] :
       {std::pair{"ping-pong", Drill::Kind::ping_pong}, {"allreduce", Drill::Kind::allreduce}}) {
    // Every power of two, since protocols and algorithms change with the size.
    for (std::size_t size = sizeof(double); size <= bench_run.options().largest; size *= 2) {
      // With no clock between them, or a rank that leaves an allreduce first would get a head
      // start.
      Drill drill{kind, size, 3, size <= 4 * kKiB ? 8U : 1U};
      const double each =
          quantile(run_on_group(function, drill), 0.5) * static_cast<double>(drill.group);
      drill.samples =
          std::max<std::size_t>(Pace::for_trips_of(each).samples, size <= 4 * kMiB ? 10 : 2);
      bench_run.add({.name = name,
                     .place = place,
                     .bytes = drill.bytes,
                     .x = drill.bytes,
                     .baseline = mpi.name(),
                     .samples = alternate(
                         bench_run.length(), [&] { return run_on_group(function, drill); },
                         [&] { return mpi.run(drill); })});
    }
  }
}

}  // namespace

void measure_groups(BenchRun& bench_run) {
  bench_run.attempt("Groups over " + bench_run.transport(), [&] { measure_two_ranks(bench_run); });
}

}  // namespace fallow::bench
