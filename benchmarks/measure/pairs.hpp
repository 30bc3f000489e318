#pragma once

#include <functional>

#include "benchmarks/measure/statistics.hpp"
#include "common/base/clock.hpp"

namespace fallow::bench {

/// How one short run is timed.
struct Pace {
  std::size_t samples = 200;
  /// Round trips to a sample, which is their mean.
  std::size_t group = 1;
  /// Idle time before each sample, in which a warm worker falls asleep.
  Duration gap{};

  /// As many samples as take a few milliseconds, if each round trip takes `nanoseconds`.
  static Pace for_trips_of(double nanoseconds, Duration gap = {});

  [[nodiscard]] std::size_t warm_up() const { return samples / 10 + 1; }
  /// How often a run asks for `group` round trips.
  [[nodiscard]] std::size_t groups() const { return warm_up() + samples; }
};

/// Makes that many round trips.
using Trips = std::function<void(std::size_t)>;

/// Each sample is less what it takes to read the clock.
Run sample_run(const Pace& pace, const Trips& trips);
inline double time_run(const Pace& pace, const Trips& trips) {
  return quantile(sample_run(pace, trips), 0.5);
}

inline double nanoseconds_since(Time start) {
  return static_cast<double>((Clock::now() - start).count());
}

double time_once(const std::function<void()>& action);

using Runner = std::function<Run()>;

struct Pairs {
  std::vector<Run> product{};
  std::vector<Run> baseline{};
};

/// Runs the two in turn until `length` has passed, and at least five times. There need be no
/// baseline. Of very many pairs, an evenly spread part is kept.
Pairs alternate(Duration length, const Runner& product, const Runner& baseline = {});

struct Comparison {
  double nanoseconds = 0;
  double baseline_nanoseconds = 0;
  /// The median of the pairs' own ratios, and their quartiles.
  double ratio = 0;
  double ratio_low = 0;
  double ratio_high = 0;
};

/// The same for two that each give one figure.
Comparison compare(Duration length, const std::function<double()>& product,
                   const std::function<double()>& baseline);

}  // namespace fallow::bench
