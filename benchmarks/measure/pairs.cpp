#include "benchmarks/pairs.hpp"

namespace fallow::bench {
namespace {

constexpr std::size_t kFewestPairs = 5;

double quantile(std::vector<double> values, double fraction) {
  const auto place =
      values.begin() + static_cast<std::ptrdiff_t>(fraction * static_cast<double>(values.size()));
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace

double time_run(const Pace& pace, const Trips& trips) {
  std::vector<double> samples(pace.samples);
  trips(pace.warm_up());
  for (double& sample : samples) {
    Time start = Clock::now();
    for (const Time until = start + pace.gap; start < until;) start = Clock::now();
    trips(pace.group);
    sample = static_cast<double>((Clock::now() - start).count()) / static_cast<double>(pace.group);
  }
  return quantile(std::move(samples), 0.5);
}

Comparison compare(Duration length, const std::function<double()>& product,
                   const std::function<double()>& baseline) {
  std::vector<double> ours;
  std::vector<double> bare;
  std::vector<double> ratios;
  for (const Time end = Clock::now() + length;
       ratios.size() < kFewestPairs || Clock::now() < end;) {
    // Neither always goes first.
    if (ratios.size() % 2 == 0) ours.push_back(product());
    bare.push_back(baseline());
    if (ratios.size() % 2 == 1) ours.push_back(product());
    ratios.push_back(ours.back() / bare.back());
  }
  return {quantile(ours, 0.5),    quantile(bare, 0.5),    quantile(ratios, 0.5),
          quantile(ratios, 0.25), quantile(ratios, 0.75), ratios.size()};
}

}  // namespace fallow::bench
