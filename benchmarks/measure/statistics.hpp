#pragma once

#include <optional>
#include <vector>

namespace fallow::bench {

/// Samples that were taken one after another, in nanoseconds.
using Run = std::vector<double>;

/// A value, with its 95% confidence interval.
struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
};

struct Summary {
  std::size_t samples = 0;
  Estimate median{};
  /// Each needs a few samples beyond it.
  std::optional<Estimate> p99{};
  std::optional<Estimate> p999{};
};

/// The value with `fraction` of the others below it. There must be one.
double quantile(std::vector<double> values, double fraction);

/// The quantiles of all samples. Those of one run are far from independent, so the intervals come
/// from drawing whole runs again: a block bootstrap.
Summary summarise(const std::vector<Run>& runs);

/// The geometric mean of independent figures, of which there must be two, by Student's t.
Estimate mean_of(const std::vector<double>& values);

struct Ratio {
  Estimate median{};
  double first_quartile = 0;
  double third_quartile = 0;
  std::size_t pairs = 0;
};

/// Of the ratios of each run's median to its partner's. A host may move the cores at any time,
/// which changes both medians and leaves their ratio alone.
Ratio ratio_of(const std::vector<Run>& runs, const std::vector<Run>& partners);

}  // namespace fallow::bench
