#pragma once

#include <algorithm>
#include <cmath>
#include <deque>

namespace fallow::executor {

/// For how much of the time the memory-bound workers of a NUMA node may run. It does no I/O.
class DutyCycle {
 public:
  static constexpr double kLeastShare = 0.08;

  /// The probe's time with the workers running, over its time with them frozen.
  void add(double slowdown) {
    if (samples_.size() == kSamples) samples_.pop_front();
    samples_.push_back(slowdown);
  }

  /// The geometric mean: noise cancels in it, and contention that comes in bursts still counts.
  [[nodiscard]] double slowdown() const {
    double logarithms = 0;
    for (const double sample : samples_) logarithms += std::log(sample);
    return samples_.empty() ? 1 : std::exp(logarithms / static_cast<double>(samples_.size()));
  }

  /// That with which a job like the probe takes `allowed` times as long as alone.
  [[nodiscard]] double share(double allowed) const {
    const double measured = slowdown();
    if (allowed <= 1) return kLeastShare;
    if (measured <= allowed) return 1;
    return std::max(kLeastShare, (1 - 1 / allowed) / (1 - 1 / measured));
  }

 private:
  static constexpr std::size_t kSamples = 16;

  std::deque<double> samples_;
};

}  // namespace fallow::executor
