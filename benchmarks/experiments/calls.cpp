// Calls to one worker, beside the bare transport between the same two cores.
#include "benchmarks/functions/calls.hpp"

#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/fixture.hpp"
#include "benchmarks/measure/verbs_counts.hpp"

namespace fallow::bench {
namespace {

/// Calls that carry a count there and back.
Trips echoes(const Lease& lease) {
  return [echo = lease.function("echo"), sent = std::uint64_t{0}](std::size_t count) mutable {
    for (std::uint64_t reply = 0; count > 0; --count) {
      echo(bytes_in(++sent), bytes_in(reply));
      if (reply != sent) fail(ErrorCode::protocol, "echo gave a wrong reply");
    }
  };
}

void count_requests(const Lease& lease, Result& result) {
  constexpr std::size_t kCalls = 1000;
  const auto at_worker = [posted = lease.function("requests_posted")] {
    return static_cast<double>(value_in<std::uint64_t>(posted("")));
  };
  const double worker_before = at_worker();
  const std::uint64_t client_before = verbs_requests_posted();
  echoes(lease)(kCalls);
  result.figures.push_back({"client work requests",
                            static_cast<double>(verbs_requests_posted() - client_before) / kCalls});
  stop_counting_requests();
  // The first count's own reply falls between the two.
  result.figures.push_back({"worker work requests", (at_worker() - worker_before) / (kCalls + 1)});
}

void measure_small_call(BenchRun& bench_run, Polling polling) {
  Fixture fixture(bench_run, Code::baselines, polling);
  const Payloads payloads(fixture.lease(), 8);
  const Trips trips = echoes(fixture.lease());
  fixture.open_path({}, payloads);
  Result result = fixture.result("echo");
  result.bytes = 8;
  result.baseline = fixture.name_of_path();
  result.samples = fixture.against_path(trips, fixture.pace_for(trips));
  result.sum_up();
  if (result.times.p99 && result.baseline_times.p99)
    result.figures.push_back(
        {"p99 ratio", result.times.p99->value / result.baseline_times.p99->value});
  // Reading the clock gives the worker a moment between calls, which a loop of them does not.
  if (bench_run.transport() == "shm" && polling == Polling::hot) {
    const Pairs pairs = fixture.against_path(trips, {.samples = 200, .group = 16});
    result.figures.push_back(
        {"unpaused ratio", ratio_of(pairs.product, pairs.baseline).median.value});
  }
  if (bench_run.transport() == "verbs") count_requests(fixture.lease(), result);
  bench_run.add(std::move(result));
}

void measure_large_buffers(BenchRun& bench_run) {
  const Fixture fixture(bench_run, Code::plain, Polling::hot);
  const std::size_t large = bench_run.options().largest;
  const Function touch = fixture.lease().function("touch");
  Payloads payloads(fixture.lease(), std::max<std::size_t>(large, 8));
  const auto calls_of = [&](std::size_t size) {
    return [&, size] {
      return sample_run(
          {}, [&](std::size_t count) { payloads.call(touch, CallSizes::of(size, false), count); });
    };
  };
  Result result = fixture.result("one byte touched");
  result.bytes = large;
  result.baseline = "8-byte call";
  result.samples = alternate(bench_run.length(), calls_of(large), calls_of(8));
  bench_run.add(std::move(result));
}

/// A map of 8-byte calls, whose replies are checked.
Trips mapped_echoes(const Lease& lease) {
  return [echo = lease.function<std::uint64_t(std::uint64_t)>("echo")](std::size_t count) {
    for (const auto& outcome : echo.map(std::views::iota(std::uint64_t{0}, std::uint64_t{count}))) {
      if (outcome.get() != outcome.index()) fail(ErrorCode::protocol, "echo gave a wrong reply");
    }
  };
}

/// A sample is the mean of `group` calls, of which `shape.window` are out at a time; or of a map.
Result& measure_pipeline(BenchRun& bench_run, Fixture& fixture, const CallSizes& shape,
                         std::size_t group, bool is_map = false) {
  const Payloads payloads(fixture.lease(), shape.request_bytes);
  const Function swallow = fixture.lease().function("swallow");
  Trips trips = [&](std::size_t count) { payloads.pipeline(swallow, shape, count); };
  if (is_map) trips = mapped_echoes(fixture.lease());
  fixture.open_path(shape, payloads);
  Pace pace = Pace::for_trips_of(time_run({.samples = 1, .group = group}, trips) *
                                 static_cast<double>(group));
  pace.group = group;
  Result result = fixture.result(is_map ? "a map" : fmt::format("{} calls out", shape.window));
  result.bytes = shape.request_bytes;
  result.baseline = bench_run.transport() == "shm" ? "slot ring" : "bare stream";
  result.samples = fixture.against_path(trips, pace);
  return bench_run.add(std::move(result));
}

void add_rates(Result& result, const char* name, double each, Unit unit) {
  result.figures = {{name, each * 1e9 / result.times.median.value, unit},
                    {"of baseline", 1 / result.ratio.median.value, Unit::share}};
}

}  // namespace

void measure_latency(BenchRun& bench_run) {
  measure_small_call(bench_run, Polling::hot);
  if (bench_run.transport() != "shm") return;
  measure_small_call(bench_run, Polling::warm);
  measure_large_buffers(bench_run);
}

void measure_sizes(BenchRun& bench_run) {
  for (const bool touches_all : {false, true}) {
    const std::string name = touches_all ? "every byte touched" : "doing nothing";
    for (const Polling polling : {Polling::hot, Polling::warm}) {
      Fixture fixture(bench_run, Code::baselines, polling);
      bench_run.attempt(
          fmt::format("Each size over {}, {}, {}", bench_run.transport(),
                      fixture.result(name).worker, name),
          [&] {
            for (const std::size_t size : bench_run.sizes())
              bench_run.add(fixture.against_bare(name, CallSizes::of(size, touches_all))).x = size;
          });
    }
    measure_cold_sizes(bench_run, name, touches_all);
  }
}

void measure_bandwidth(BenchRun& bench_run) {
  constexpr std::size_t kWindow = 4;
  Fixture fixture(bench_run, Code::baselines, Polling::hot);
  const auto finish = [](Result& result, double ways) {
    result.x = *result.bytes;
    add_rates(result, "rate", ways * *result.x, Unit::bytes_per_second);
  };
  bench_run.attempt(fmt::format("Bandwidth at each size over {}", bench_run.transport()), [&] {
    for (const std::size_t size : bench_run.sizes(32 * kKiB)) {
      // Shared memory moves only what is touched.
      const bool is_shared = bench_run.transport() == "shm";
      finish(bench_run.add(fixture.against_bare(
                 is_shared ? "there and back, every byte touched" : "there and back",
                 CallSizes::of(size, is_shared))),
             2);
      if (!is_shared)
        finish(measure_pipeline(bench_run, fixture, {size, 8, false, kWindow},
                                std::clamp<std::size_t>(32 * kMiB / size, kWindow, 64)),
               1);
    }
  });
}

void measure_throughput(BenchRun& bench_run) {
  Fixture fixture(bench_run, Code::baselines, Polling::hot);
  add_rates(measure_pipeline(bench_run, fixture, {.window = kWidestWindow}, 512), "calls", 1,
            Unit::per_second);
  add_rates(measure_pipeline(bench_run, fixture, {.window = kWidestWindow}, 16384, true), "calls",
            1, Unit::per_second);
}

void measure_instructions(BenchRun& bench_run) {
  // A multiple of how often sends are signalled, and receives posted.
  constexpr std::size_t kCalls = 256;
  if (bench_run.transport() != "verbs")
    fail(ErrorCode::no_transport, "instructions are counted only on verbs");
#if !defined(__x86_64__)
  return bench_run.skip("Instructions", "they are counted only on x86-64");
#endif
  const Fixture fixture(bench_run, Code::baselines, Polling::hot);
  const Trips trips = echoes(fixture.lease());
  const Function stop = fixture.lease().function("stop_counting");
  trips(kCalls);
  fixture.lease().function("start_counting")("");
  start_counting_instructions();
  try {
    trips(kCalls);
  } catch (const Error&) {
    stop_counting_instructions();
    throw;
  }
  const double client = static_cast<double>(stop_counting_instructions()) / kCalls;
  // The end of one call and the start of another fall between the two.
  const double worker = static_cast<double>(value_in<std::uint64_t>(stop(""))) / (kCalls + 1);
  Result result = fixture.result("echo");
  result.bytes = 8;
  result.figures = {{"instructions", client + worker},
                    {"client instructions", client},
                    {"worker instructions", worker}};
  bench_run.add(std::move(result));
}

}  // namespace fallow::bench
