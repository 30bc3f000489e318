// What a worker's way of waiting gives, and what it costs.
#include <cmath>
#include <thread>

#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/experiments/tasks.hpp"
#include "benchmarks/fixture.hpp"

namespace fallow::bench {

void measure_cooling(BenchRun& bench_run) {
  const Fixture fixture(bench_run, Code::plain, Polling::adaptive);
  const Function nothing = fixture.lease().function("nothing");
  Payloads payloads(fixture.lease(), 8);
  const auto after = [&](double pause) {
    return sample_run({.samples = 3, .gap = Duration(std::llround(pause))},
                      [&](std::size_t count) { payloads.call(nothing, {}, count); });
  };
  std::vector<std::pair<double, Estimate>> medians;
  for (const double pause : {0.1e6, 0.3e6, 1e6, 3e6, 7e6, 14e6, 30e6}) {
    Result result = fixture.result("a call after a pause");
    result.worker.clear();
    result.x = pause;
    result.samples = alternate(bench_run.length(), [&] { return after(pause); });
    medians.emplace_back(pause, bench_run.add(std::move(result)).times.median);
  }

  // Caches cool too, so the turn is looked for within the steepest step.
  std::size_t step = 1;
  const auto rise = [&](std::size_t i) {
    return medians[i].second.value - medians[i - 1].second.value;
  };
  for (std::size_t i = 2; i < medians.size(); ++i) step = rise(i) > rise(step) ? i : step;
  auto [hot, quick] = medians[step - 1];
  auto [warm, slow] = medians[step];
  if (slow.low <= quick.high)
    return bench_run.skip("The turn from hot to warm over " + bench_run.transport(),
                          "no step stands out from the noise. Raise --time");
  const double between = (quick.value + slow.value) / 2;
  while (warm - hot > warm / 50) {
    const double pause = (hot + warm) / 2;
    (summarise(alternate(0s, [&] { return after(pause); }).product).median.value < between ? hot
                                                                                           : warm) =
        pause;
  }
  Result turn = fixture.result("from hot to warm");
  turn.worker.clear();
  turn.figures = {
      {"turns after", (hot + warm) / 2, Unit::nanoseconds},
      {"hot_for", static_cast<double>(LeaseOptions().hot_for.count()), Unit::nanoseconds}};
  bench_run.add(std::move(turn));
}

void measure_cost(BenchRun& bench_run) {
  constexpr Duration kEvery = 1ms;
  const TimedCall task(100us);
  for (const Polling polling : {Polling::hot, Polling::warm}) {
    std::optional<Fixture> fixture(std::in_place, bench_run, Code::plain, polling);
    const Function function = fixture->lease().function("churn");
    const std::string id = fixture->lease().id();
    Result result = fixture->result("100 us of work each ms");
    std::size_t calls = 0;
    result.samples = alternate(bench_run.length(), [&] {
      Run run(20);
      for (double& sample : run) {
        const Time start = Clock::now();
        task.check(function(task.input()));
        sample = nanoseconds_since(start);
        ++calls;
        while (Clock::now() < start + kEvery) {
        }
      }
      return run;
    });
    fixture.reset();
    const Charge charge = charge_for(id, calls);
    const double thousands = static_cast<double>(calls) / 1000;
    result.figures = {{"held", charge.held / thousands, Unit::core_seconds},
                      {"in functions", charge.in_functions / thousands, Unit::core_seconds},
                      {"polling", charge.polling / thousands, Unit::core_seconds}};
    bench_run.add(std::move(result));
  }
}

}  // namespace fallow::bench
