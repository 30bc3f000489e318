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

Mapped map_tasks(const Function& function, const Task& task, std::size_t count) {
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
void measure_tenfold(Study& study, const Whereabouts& where, const std::string& pieces, int few,
                     const std::function<Footprint(int count, double heap_before)>& work) {
  std::array<Run, 2> bytes;
  const auto of = [&](int count, Run& sizes) {
    return [&, count] {
      const Footprint footprint = work(count, heap_bytes());
      sizes.push_back(footprint.bytes / count);
      return Run{footprint.nanoseconds / count};
    };
  };
  Result result{.name = fmt::format("each of {} {}", 10 * few, pieces),
                .baseline = fmt::format("each of {}", few),
                .samples = alternate(study.length(), of(10 * few, bytes[0]), of(few, bytes[1]))};
  result.place = study.place_of(where);
  result.figures = {{"heap", quantile(bytes[0], 0.5), Unit::bytes},
                    {"baseline heap", quantile(bytes[1], 0.5), Unit::bytes}};
  study.add(std::move(result));
}

void measure_calls_in_flight(Study& study) {
  // Both are past the few thousand whose memory a thread keeps.
  constexpr int kFew = 20'000;
  LeaseOptions options = study.one_worker(Code::plain, Polling::adaptive);
  options.max_queued = 10 * kFew;
  const Stand stand(study, options);
  const Function nothing = stand.lease().function("nothing");
  Whereabouts where;
  where.note(stand.lease());
  measure_tenfold(study, where, "calls in flight", kFew, [&](int count, double heap_before) {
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
Footprint lease_and_call(const Study& study, const LeaseOptions& options, int count,
                         double heap_before, Whereabouts& where) {
  std::this_thread::sleep_for(50ms);
  const Time start = Clock::now();
  std::vector<Lease> leases;
  while (std::cmp_less(leases.size(), count)) {
    const Function nothing = leases.emplace_back(study.client().lease(options)).function("nothing");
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

void measure_map(Study& study) {
  const Stand stand(study, Code::plain, Polling::adaptive);
  const Task task(100us);
  const Function function = stand.lease().function("churn");
  Result result = stand.result("100 us tasks");
  result.baseline = "time in the function";
  result.samples = alternate(study.length(), [&] {
    const Mapped mapped = map_tasks(function, task, 1000);
    return Run{mapped.wall, mapped.in_function};
  });
  for (Run& both : result.samples.product) {
    result.samples.baseline.push_back({both.back()});
    both.pop_back();
  }
  Result& added = study.add(std::move(result));
  added.figures = {{"in the function", 1 / added.ratio.median.value, Unit::share}};
}

void measure_scaling(Study& study) {
  const Task task(1ms);
  const int most = study.idle_cores();
  study.one_worker(Code::plain, Polling::adaptive);  // For the record of its hardware.
  for (int workers = 1;; workers = std::min(2 * workers, most)) {
    const Lease lease = study.client().lease(study.many_workers(Code::plain, workers));
    const Function function = lease.function("churn");
    const auto mapped = [&] {
      return Run{map_tasks(function, task, 64 * static_cast<std::size_t>(workers)).wall};
    };
    Result& result =
        study.add({.name = "1 ms tasks",
                   .place = study.place_of(lease),
                   .x = workers,
                   .baseline = "a loop in the client",
                   .samples = alternate(study.length(), mapped, [&] { return task.run_here(); })});
    const double speedup = 1 / result.ratio.median.value;
    result.figures = {{"speedup", speedup}, {"efficiency", speedup / workers, Unit::share}};
    if (workers == most) break;
  }
}

void measure_growth(Study& study) {
  measure_calls_in_flight(study);
  study.attempt("Growth in workers and leases", [&] {
    // With fewer, the node's spare workers would serve all of the smaller case.
    constexpr int kFewest = 4;
    const int few = study.idle_cores() / 10;
    if (few < kFewest)
      fail(ErrorCode::no_capacity,
           "it needs {} idle cores, which need not be real: `fallow local --cores 100 --memory "
           "100G -- fallow-bench growth`",
           10 * kFewest);
    raise_file_limit();
    LeaseOptions options = study.many_workers(Code::plain, 1);
    options.polling = Polling::warm;
    Whereabouts where;
    measure_tenfold(study, where, "leases", few, [&](int count, double heap_before) {
      return lease_and_call(study, options, count, heap_before, where);
    });
    where = {};
    measure_tenfold(study, where, "workers", few, [&](int count, double heap_before) {
      options.workers = count;
      return lease_and_call(study, options, 1, heap_before, where);
    });
  });
}

}  // namespace fallow::bench
