// Many calls, many workers and many leases.
#include <malloc.h>

#include <thread>

#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/experiments/tasks.hpp"
#include "benchmarks/fixture.hpp"
#include "common/base/fd.hpp"

namespace fallow::bench {
namespace {

/// For each task.
struct Mapped {
  double wall = 0;
  double in_function = 0;
};

Mapped map_tasks(const Function& function, const TimedCall& task, std::size_t count) {
  const std::vector inputs(count, task.input());
  double in_functions = 0;
  const double wall = time_once([&] {
    for (auto& outcome : function.map(inputs)) in_functions += task.check(outcome.get());
  });
  return {wall / static_cast<double>(count), in_functions / static_cast<double>(count)};
}

double heap_bytes() {
#if __GLIBC_PREREQ(2, 33)
  const auto heap = mallinfo2();
#else
  const auto heap = mallinfo();
#endif
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

/// What some work took in all, and what the client had taken from the heap at its height.
struct Footprint {
  double nanoseconds = 0;
  double bytes = 0;
};

/// Does the work in two sizes, of which one is ten times the other, and compares it by the piece.
/// `where` is read once the work is done.
void measure_tenfold(BenchRun& bench_run, const Placements& where, const std::string& pieces,
                     int few, const std::function<Footprint(int count, double heap_before)>& work) {
  std::array<Run, 2> bytes;
  const auto of = [&](int count, Run& sizes) {
    return [&, count] {
      const Footprint footprint = work(count, heap_bytes());
      sizes.push_back(footprint.bytes / count);
      return Run{footprint.nanoseconds / count};
    };
  };
  Result result{
      .name = fmt::format("each of {} {}", 10 * few, pieces),
      .baseline = fmt::format("each of {}", few),
      .samples = alternate(bench_run.length(), of(10 * few, bytes[0]), of(few, bytes[1]))};
  result.place = bench_run.place_of(where);
  result.figures = {{"heap", quantile(bytes[0], 0.5), Unit::bytes},
                    {"baseline heap", quantile(bytes[1], 0.5), Unit::bytes}};
  bench_run.add(std::move(result));
}

void measure_calls_in_flight(BenchRun& bench_run) {
  // Both are past the few thousand whose memory a thread keeps.
  constexpr int kFew = 20'000;
  LeaseOptions options = bench_run.one_worker(Code::plain, Polling::adaptive);
  options.max_queued = 10 * kFew;
  const Fixture fixture(bench_run, options);
  const Function nothing = fixture.lease().function("nothing");
  Placements where;
  where.note(fixture.lease());
  measure_tenfold(bench_run, where, "calls in flight", kFew, [&](int count, double heap_before) {
    const Time start = Clock::now();
    std::vector<Pending> calls(static_cast<std::size_t>(count));
    for (Pending& call : calls) call = nothing.submit(Function::Input(), Function::Output());
    const Time paused = Clock::now();
    const double bytes = heap_bytes() - heap_before;
    const double pause = nanoseconds_since(paused);
    for (const Pending& call : calls) call.get();
    calls.clear();
    return Footprint{nanoseconds_since(start) - pause, bytes};
  });
}

/// Takes the leases, calls each worker's share of them, and gives them back.
Footprint lease_and_call(const BenchRun& bench_run, const LeaseOptions& options, int count,
                         double heap_before, Placements& where) {
  std::this_thread::sleep_for(50ms);
  const Time start = Clock::now();
  std::vector<Lease> leases;
  while (std::cmp_less(leases.size(), count)) {
    const Function nothing =
        leases.emplace_back(bench_run.client().lease(options)).function("nothing");
    std::vector<Pending> calls(10 * static_cast<std::size_t>(options.workers));
    for (Pending& call : calls) call = nothing.submit(Function::Input(), Function::Output());
    for (const Pending& call : calls) call.get();
  }
  const double bytes = heap_bytes() - heap_before;
  for (const Lease& lease : leases) where.note(lease);
  leases.clear();
  return {nanoseconds_since(start), bytes};
}

}  // namespace

void measure_map(BenchRun& bench_run) {
  const Fixture fixture(bench_run, Code::plain, Polling::adaptive);
  const TimedCall task(100us);
  const Function function = fixture.lease().function("churn");
  Result result = fixture.result("100 us tasks");
  result.baseline = "time in the function";
  result.samples = alternate(bench_run.length(), [&] {
    const Mapped mapped = map_tasks(function, task, 1000);
    return Run{mapped.wall, mapped.in_function};
  });
  for (Run& both : result.samples.product) {
    result.samples.baseline.push_back({both.back()});
    both.pop_back();
  }
  Result& added = bench_run.add(std::move(result));
  added.figures = {{"in the function", 1 / added.ratio.median.value, Unit::share}};
}

void measure_scaling(BenchRun& bench_run) {
  const TimedCall task(1ms);
  const int most = bench_run.idle_cores();
  bench_run.one_worker(Code::plain, Polling::adaptive);  // For the record of its hardware.
  for (int workers = 1;; workers = std::min(2 * workers, most)) {
    const Lease lease = bench_run.client().lease(bench_run.many_workers(Code::plain, workers));
    const Function function = lease.function("churn");
    const auto mapped = [&] {
      return Run{map_tasks(function, task, 64 * static_cast<std::size_t>(workers)).wall};
    };
    Result& result = bench_run.add(
        {.name = "1 ms tasks",
         .place = bench_run.place_of(lease),
         .x = workers,
         .baseline = "a loop in the client",
         .samples = alternate(bench_run.length(), mapped, [&] { return task.run_here(); })});
    const double speedup = 1 / result.ratio.median.value;
    result.figures = {{"speedup", speedup}, {"efficiency", speedup / workers, Unit::share}};
    if (workers == most) break;
  }
}

void measure_growth(BenchRun& bench_run) {
  measure_calls_in_flight(bench_run);
  bench_run.attempt("Growth in workers and leases", [&] {
    // With fewer, the node's spare workers would serve all of the smaller case.
    constexpr int kFewest = 4;
    const int few = bench_run.idle_cores() / 10;
    if (few < kFewest)
      fail(ErrorCode::no_capacity,
           "it needs {} idle cores, which need not be real: `fallow local --cores 100 --memory "
           "100G -- fallow-bench growth`",
           10 * kFewest);
    raise_file_limit();
    LeaseOptions options = bench_run.many_workers(Code::plain, 1);
    options.polling = Polling::warm;
    Placements where;
    measure_tenfold(bench_run, where, "leases", few, [&](int count, double heap_before) {
      return lease_and_call(bench_run, options, count, heap_before, where);
    });
    where = {};
    measure_tenfold(bench_run, where, "workers", few, [&](int count, double heap_before) {
      options.workers = count;
      return lease_and_call(bench_run, options, 1, heap_before, where);
    });
  });
}

}  // namespace fallow::bench
