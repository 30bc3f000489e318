#pragma once

#include <vector>

#include "common/base/units.hpp"

namespace fallow::executor {

/// Stands in for a memory-bound program, for under 1 ms. Its pages are on the NUMA node of the
/// thread that makes it.
class MemoryProbe {
 public:
  /// Whether a program can empty this processor's caches.
  static bool is_supported();

  /// The time to read 1 MiB that is in no cache.
  Duration measure();

 private:
  static constexpr std::size_t kWords = kMiB / sizeof(long long);

  Duration read_once();

  std::vector<long long> words_ = std::vector<long long>(kWords);
};

}  // namespace fallow::executor
