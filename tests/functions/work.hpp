#pragma once

#include <cstdint>

/// What probe's `work` takes and gives.
namespace fallow::test {

struct WorkOrder {
  std::uint64_t seed = 0;
  std::uint64_t steps = 0;
};

struct WorkDone {
  std::uint64_t result = 0;
  double cpu_seconds = 0;
};

/// One step of the work multiplies by this, so the caller can check any number of them quickly.
inline constexpr std::uint64_t kWorkFactor = 6364136223846793005;

}  // namespace fallow::test
