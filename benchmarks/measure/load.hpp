#pragma once

#include "benchmarks/measure/machine.hpp"

namespace fallow::bench {

/// What this machine's CPUs have done since it was made.
class CpuWatch {
 public:
  /// How many were busy, on average.
  [[nodiscard]] double busy_cpus() const;
  /// The part of their time that a virtual machine's host gave to others.
  [[nodiscard]] double stolen_share() const;

 private:
  struct Ticks {
    double all = 0;
    double idle = 0;
    double stolen = 0;
  };

  static Ticks read_ticks();
  [[nodiscard]] Ticks since_start() const;

  Ticks start_ = read_ticks();
};

/// "load" and "busy cpus", of what others are doing here. It watches for a moment.
Facts describe_load();

}  // namespace fallow::bench
