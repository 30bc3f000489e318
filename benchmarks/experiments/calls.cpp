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

void measure_small_call(Study& study, Polling polling) {
  Stand stand(study, Code::baselines, polling);
  const Payloads payloads(stand.lease(), 8);
  const Trips trips = echoes(stand.lease());
  stand.open_path({}, payloads);
  Result result = stand.result("echo");
  result.bytes = 8;
  result.baseline = stand.name_of_path();
  result.samples = stand.against_path(trips, stand.pace_for(trips));
  result.sum_up();
  if (result.times.p99 && result.baseline_times.p99)
    result.figures.push_back(
        {"p99 ratio", result.times.p99->value / result.baseline_times.p99->value});
  // Reading the clock gives the worker a moment between calls, which a loop of them does not.
  if (study.transport() == "shm" && polling == Polling::hot) {
    const Pairs pairs = stand.against_path(trips, {.samples = 200, .group = 16});
    result.figures.push_back(
        {"unpaused ratio", ratio_of(pairs.product, pairs.baseline).median.value});
  }
  if (study.transport() == "verbs") count_requests(stand.lease(), result);
  study.add(std::move(result));
}

void measure_large_buffers(Study& study) {
  const Stand stand(study, Code::plain, Polling::hot);
  const std::size_t large = study.options().largest;
  const Function touch = stand.lease().function("touch");
  Payloads payloads(stand.lease(), std::max<std::size_t>(large, 8));
  const auto calls_of = [&](std::size_t size) {
    return [&, size] {
      return sample_run(
          {}, [&](std::size_t count) { payloads.call(touch, Shape::of(size, false), count); });
    };
  };
  Result result = stand.result("one byte touched");
  result.bytes = large;
  result.baseline = "8-byte call";
  result.samples = alternate(study.length(), calls_of(large), calls_of(8));
  study.add(std::move(result));
}

/// A sample is the mean of `group` calls, of which `shape.window` are out at a time.
Result& measure_pipeline(Study& study, Stand& stand, const Shape& shape, std::size_t group) {
  const Payloads payloads(stand.lease(), shape.request_bytes);
  const Function swallow = stand.lease().function("swallow");
  const Trips trips = [&](std::size_t count) { payloads.pipeline(swallow, shape, count); };
  stand.open_path(shape, payloads);
  Pace pace = Pace::for_trips_of(time_run({.samples = 1, .group = group}, trips) *
                                 static_cast<double>(group));
  pace.group = group;
  Result result = stand.result(fmt::format("{} calls out", shape.window));
  result.bytes = shape.request_bytes;
  result.baseline = study.transport() == "shm" ? "slot ring" : "bare stream";
  result.samples = stand.against_path(trips, pace);
  return study.add(std::move(result));
}

void add_rates(Result& result, const char* name, double each, Unit unit) {
  result.figures = {{name, each * 1e9 / result.times.median.value, unit},
                    {"of baseline", 1 / result.ratio.median.value, Unit::share}};
}

}  // namespace

void measure_latency(Study& study) {
  measure_small_call(study, Polling::hot);
  if (study.transport() != "shm") return;
  measure_small_call(study, Polling::warm);
  measure_large_buffers(study);
}

void measure_sizes(Study& study) {
  for (const bool touches_all : {false, true}) {
    const std::string name = touches_all ? "every byte touched" : "doing nothing";
    for (const Polling polling : {Polling::hot, Polling::warm}) {
      Stand stand(study, Code::baselines, polling);
      study.attempt(fmt::format("Each size over {}, {}, {}", study.transport(),
                                stand.result(name).worker, name),
                    [&] {
                      for (const std::size_t size : study.sizes())
                        study.add(stand.against_bare(name, Shape::of(size, touches_all))).x = size;
                    });
    }
    measure_cold_sizes(study, name, touches_all);
  }
}

void measure_bandwidth(Study& study) {
  constexpr std::size_t kWindow = 4;
  Stand stand(study, Code::baselines, Polling::hot);
  const auto finish = [](Result& result, double ways) {
    result.x = *result.bytes;
    add_rates(result, "rate", ways * *result.x, Unit::bytes_per_second);
  };
  study.attempt(fmt::format("Bandwidth at each size over {}", study.transport()), [&] {
    for (const std::size_t size : study.sizes(32 * kKiB)) {
      // Shared memory moves only what is touched.
      const bool is_shared = study.transport() == "shm";
      finish(study.add(stand.against_bare(
                 is_shared ? "there and back, every byte touched" : "there and back",
                 Shape::of(size, is_shared))),
             2);
      if (!is_shared)
        finish(measure_pipeline(study, stand, {size, 8, false, kWindow},
                                std::clamp<std::size_t>(32 * kMiB / size, kWindow, 64)),
               1);
    }
  });
}

void measure_throughput(Study& study) {
  Stand stand(study, Code::baselines, Polling::hot);
  add_rates(measure_pipeline(study, stand, {.window = kWidestWindow}, 512), "calls", 1,
            Unit::per_second);
}

void measure_instructions(Study& study) {
  // A multiple of how often sends are signalled, and receives posted.
  constexpr std::size_t kCalls = 256;
  if (study.transport() != "verbs")
    fail(ErrorCode::no_transport, "instructions are counted only on verbs");
#if !defined(__x86_64__)
  return study.skip("Instructions", "they are counted only on x86-64");
#endif
  const Stand stand(study, Code::baselines, Polling::hot);
  const Trips trips = echoes(stand.lease());
  const Function stop = stand.lease().function("stop_counting");
  trips(kCalls);
  stand.lease().function("start_counting")("");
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
  Result result = stand.result("echo");
  result.bytes = 8;
  result.figures = {{"instructions", client + worker},
                    {"client instructions", client},
                    {"worker instructions", worker}};
  study.add(std::move(result));
}

}  // namespace fallow::bench
