#pragma once

#include <functional>
#include <vector>

#include "common/base/clock.hpp"

namespace fallow::bench {

/// How one short run is timed.
struct Pace {
  std::size_t samples = 200;
  /// Round trips to a sample: more than one where reading the clock would distort it.
  std::size_t group = 1;
  /// Idle time before each sample, in which a warm worker falls asleep.
  Duration gap{};

  [[nodiscard]] std::size_t warm_up() const { return (samples / 10 + 1) * group; }
  [[nodiscard]] std::size_t round_trips() const { return warm_up() + samples * group; }
};

/// Makes that many round trips.
using Trips = std::function<void(std::size_t)>;

/// The median round trip of one short run, in nanoseconds.
double time_run(const Pace& pace, const Trips& trips);

struct Comparison {
  double nanoseconds = 0;
  double baseline_nanoseconds = 0;
  /// The median of the pairs' own ratios, and their quartiles.
  double ratio = 0;
  double ratio_low = 0;
  double ratio_high = 0;
  std::size_t pairs = 0;
};

/// Runs the two in turn until `length` has passed. A host may move the cores at any time, which
/// changes both figures and leaves the ratio within a pair alone.
Comparison compare(Duration length, const std::function<double()>& product,
                   const std::function<double()>& baseline);

}  // namespace fallow::bench
