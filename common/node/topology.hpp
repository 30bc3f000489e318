#pragma once

#include <vector>

#include "common/base/units.hpp"

namespace fallow::node {

struct Core {
  std::vector<int> cpus;  ///< Its hardware threads, as the OS numbers them.
  unsigned domain = 0;    ///< Its NUMA node, counted from 0.
};

/// The part of this machine that the process was given.
struct Topology {
  std::vector<Core> cores;  ///< In hwloc's logical order, so that neighbours share caches.
  Bytes memory = 0;

  /// Keeps within the affinity mask, the cpuset and the memory cgroup's limit.
  static Topology discover();
};

}  // namespace fallow::node
