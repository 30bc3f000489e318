// Real tasks on a worker, beside the same code in the client.
#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/fixture.hpp"
#include "benchmarks/workloads/workload.hpp"

namespace fallow::bench {
namespace {

/// A workload's input and reply, in a lease's memory.
struct WorkloadCall {
  WorkloadCall(const Workload& of, const Lease& lease)
      : workload(of), function(lease.function(of.name)) {
    const Blob made = workload.make_input();
    input = lease.buffer(made.size());
    std::ranges::copy(made, input.data());
    reply = lease.buffer(workload.room_for(input));
  }

  /// Times `work`, which returns the size of its reply to the first `bytes`, and checks the last.
  Run run(const Pace& pace, std::size_t bytes, const std::function<std::size_t()>& work) const {
    const ByteView given(input.data(), bytes);
    std::fill_n(reply.data(), workload.room_for(given), std::byte{0});
    std::size_t size = 0;
    Run samples = sample_run(pace, [&](std::size_t /*one*/) { size = work(); });
    if (!workload.is_right(given, {reply.data(), size}))
      fail(ErrorCode::protocol, "{} gave a wrong result", workload.name);
    return samples;
  }

  const Workload& workload;
  Function function;
  Buffer input;
  Buffer reply;
};

/// Has the worker price half of the options, while the client prices the rest.
Result& offload_half(BenchRun& bench_run, const Fixture& fixture, const WorkloadCall& job,
                     std::size_t each) {
  const ByteView options(job.input.data(), 2 * each * kOptionBytes);
  const ByteSpan prices(job.reply.data(), 2 * each * kPriceBytes);
  const auto alone = [&] { return job.workload.run(options, prices); };
  const auto shared = [&] {
    const Pending theirs =
        job.function.submit(options.first(options.size() / 2), prices.first(prices.size() / 2));
    const std::size_t ours =
        job.workload.run(options.last(options.size() / 2), prices.last(prices.size() / 2));
    return ours + theirs.get();
  };
  const Pace pace = fixture.pace_for([&](std::size_t /*one*/) { shared(); });
  Result result = fixture.result("half of Black-Scholes");
  result.x = each;
  result.bytes = options.size() / 2;
  result.baseline = "all of it in the client";
  result.samples = alternate(
      bench_run.length(), [&] { return job.run(pace, options.size(), shared); },
      [&] { return job.run(pace, options.size(), alone); });
  return bench_run.add(std::move(result));
}

}  // namespace

void measure_workloads(BenchRun& bench_run) {
  bench_run.record_version("libjpeg", jpeg_version());
  bench_run.record_version("zlib", deflate_version());
  const Fixture fixture(bench_run, Code::workloads, Polling::hot);
  for (const Workload* workload :
       {&kThumbnail, &kCompression, &kPageRank, &kSearch, &kBlackScholes}) {
    const WorkloadCall job(*workload, fixture.lease());
    const std::size_t size = job.input.size();
    const Pace pace{.samples = 3};
    Result result = fixture.result(workload->name);
    result.bytes = size;
    result.baseline = "the same in the client";
    result.samples = alternate(
        bench_run.length(),
        [&] { return job.run(pace, size, [&] { return job.function(job.input, job.reply); }); },
        [&] { return job.run(pace, size, [&] { return workload->run(job.input, job.reply); }); });
    bench_run.add(std::move(result));
  }
}

void measure_offload(BenchRun& bench_run) {
  const Fixture fixture(bench_run, Code::workloads, Polling::hot);
  const WorkloadCall job(kBlackScholes, fixture.lease());
  const Result none = fixture.result("at no size does it surely pay");
  Result least = none;
  for (std::size_t each = 1; 2 * each * kOptionBytes <= job.input.size(); each *= 2) {
    const Result& result = offload_half(bench_run, fixture, job, each);
    // A size that is lost in the noise decides nothing.
    if (result.ratio.median.low > 1) {
      least = none;
    } else if (result.ratio.median.high < 1 && least.figures.empty()) {
      least.name = "the smallest task that pays";
      least.figures = {{"options", static_cast<double>(each)},
                       {"task", result.baseline_times.median.value / 2, Unit::nanoseconds}};
    }
  }
  bench_run.add(std::move(least));
}

}  // namespace fallow::bench
