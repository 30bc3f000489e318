#include "benchmarks/measure/pairs.hpp"

namespace fallow::bench {
namespace {

constexpr std::size_t kFewestPairs = 5;
/// Runs are thinned out only past both.
constexpr std::size_t kEnoughRuns = 1024;
constexpr std::size_t kEnoughSamples = 32'768;

Run sample_with_clock(const Pace& pace, const Trips& trips) {
  Run samples(pace.groups());
  for (double& sample : samples) {
    Time start = Clock::now();
    for (const Time until = start + pace.gap; start < until;) start = Clock::now();
    trips(pace.group);
    sample = nanoseconds_since(start);
  }
  samples.erase(samples.begin(), samples.begin() + static_cast<std::ptrdiff_t>(pace.warm_up()));
  return samples;
}

/// Keeps the first and the last of every four, which took their turns in different orders.
void halve(std::vector<Run>& runs) {
  for (std::size_t i = 1; 2 * i < runs.size(); ++i) runs[i] = std::move(runs[2 * i + i % 2]);
  runs.resize(runs.size() / 2);
}

}  // namespace

Pace Pace::for_trips_of(double nanoseconds, Duration gap) {
  const double each = nanoseconds + static_cast<double>(gap.count());
  const double length = gap > 0s ? 12e6 : 3e6;
  return {.samples = static_cast<std::size_t>(std::clamp(length / each, 2.0, 400.0)), .gap = gap};
}

Run sample_run(const Pace& pace, const Trips& trips) {
  static const double kClockCost =
      quantile(sample_with_clock({.samples = 2000}, [](std::size_t) {}), 0.5);
  Run samples = sample_with_clock(pace, trips);
  for (double& sample : samples)
    sample = std::max(sample - kClockCost, 1.0) / static_cast<double>(pace.group);
  return samples;
}

double time_once(const std::function<void()>& action) {
  const Time start = Clock::now();
  action();
  return nanoseconds_since(start);
}

Pairs alternate(Duration length, const Runner& product, const Runner& baseline) {
  Pairs pairs;
  std::size_t stride = 1;
  const Time end = Clock::now() + length;
  for (std::size_t turn = 0; turn < kFewestPairs || Clock::now() < end; ++turn) {
    // Neither always goes first.
    const bool leads = pairs.product.size() % 2 == 0;
    Run ours = leads ? product() : Run();
    Run theirs = baseline ? baseline() : Run();
    if (!leads) ours = product();
    if (turn % stride != 0) continue;
    pairs.product.push_back(std::move(ours));
    if (baseline) pairs.baseline.push_back(std::move(theirs));
    const std::size_t kept = pairs.product.size();
    if (kept % kEnoughRuns != 0 || kept * pairs.product.back().size() < kEnoughSamples) continue;
    halve(pairs.product);
    halve(pairs.baseline);
    stride *= 2;
  }
  return pairs;
}

Comparison compare(Duration length, const std::function<double()>& product,
                   const std::function<double()>& baseline) {
  const Pairs pairs =
      alternate(length, [&] { return Run{product()}; }, [&] { return Run{baseline()}; });
  const Ratio ratio = ratio_of(pairs.product, pairs.baseline);
  return {summarise(pairs.product).median.value, summarise(pairs.baseline).median.value,
          ratio.median.value, ratio.first_quartile, ratio.third_quartile};
}

}  // namespace fallow::bench
