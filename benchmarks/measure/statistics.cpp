#include "benchmarks/measure/statistics.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace fallow::bench {
namespace {

constexpr int kDraws = 200;
constexpr std::array kFractions{0.5, 0.99, 0.999};
/// With fewer, even the largest sample is too often below the true quantile for a 95% interval.
constexpr double kFewestBeyond = 5;

using Quantiles = std::array<double, kFractions.size()>;
/// A sample, and the number of its run.
using Pooled = std::vector<std::pair<double, std::size_t>>;

/// With each run counted `weights` times. `sorted` is in order.
Quantiles weigh(const Pooled& sorted, const std::vector<Run>& runs,
                const std::vector<std::size_t>& weights) {
  double total = 0;
  for (std::size_t run = 0; run < runs.size(); ++run)
    total += static_cast<double>(weights[run] * runs[run].size());
  Quantiles found{};
  std::size_t next = 0;
  std::size_t seen = 0;
  for (const auto& [sample, run] : sorted) {
    seen += weights[run];
    while (next < found.size() && static_cast<double>(seen) > kFractions[next] * total)
      found[next++] = sample;
  }
  return found;
}

}  // namespace

double quantile(std::vector<double> values, double fraction) {
  const auto rank = static_cast<std::size_t>(fraction * static_cast<double>(values.size()));
  const auto place =
      values.begin() + static_cast<std::ptrdiff_t>(std::min(rank, values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

Summary summarise(const std::vector<Run>& runs) {
  Pooled sorted;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (const double sample : runs[run]) sorted.emplace_back(sample, run);
  }
  if (sorted.empty()) return {};
  std::ranges::sort(sorted);
  std::vector<std::size_t> weights(runs.size(), 1);
  const Quantiles values = weigh(sorted, runs, weights);

  std::mt19937_64 random(sorted.size());  // The same samples give the same report.
  std::array<std::vector<double>, kFractions.size()> drawn;
  for (int draw = 0; draw < kDraws; ++draw) {
    std::ranges::fill(weights, 0);
    for (std::size_t i = 0; i < runs.size(); ++i) ++weights[random() % runs.size()];
    const Quantiles again = weigh(sorted, runs, weights);
    for (std::size_t i = 0; i < again.size(); ++i) drawn[i].push_back(again[i]);
  }
  const auto estimate = [&](std::size_t i) {
    return Estimate{values[i], std::min(values[i], quantile(drawn[i], 0.025)),
                    std::max(values[i], quantile(drawn[i], 0.975))};
  };
  const auto tail = [&](std::size_t i) {
    const bool has_enough =
        static_cast<double>(sorted.size()) * (1 - kFractions[i]) >= kFewestBeyond;
    return has_enough ? std::optional(estimate(i)) : std::nullopt;
  };
  return {sorted.size(), estimate(0), tail(1), tail(2)};
}

Estimate mean_of(const std::vector<double>& values) {
  // The 97.5% points, by degrees of freedom. Past the table the error is under 1%.
  constexpr std::array kStudent{12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262};
  const auto count = static_cast<double>(values.size());
  const std::size_t freedom = values.size() - 1;
  double mean = 0;
  for (const double value : values) mean += std::log(value) / count;
  double variance = 0;
  for (const double value : values) variance += std::pow(std::log(value) - mean, 2) / (count - 1);
  const double student =
      freedom <= kStudent.size() ? kStudent.at(freedom - 1) : 1.96 + 2.6 / (count - 1);
  const double margin = student * std::sqrt(variance / count);
  return {std::exp(mean), std::exp(mean - margin), std::exp(mean + margin)};
}

Ratio ratio_of(const std::vector<Run>& runs, const std::vector<Run>& partners) {
  Run ratios;
  std::vector<Run> singles;
  for (std::size_t i = 0; i < std::min(runs.size(), partners.size()); ++i) {
    ratios.push_back(quantile(runs[i], 0.5) / quantile(partners[i], 0.5));
    singles.push_back({ratios.back()});
  }
  if (ratios.empty()) return {};
  return {summarise(singles).median, quantile(ratios, 0.25), quantile(ratios, 0.75), ratios.size()};
}

}  // namespace fallow::bench
