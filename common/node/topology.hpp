#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/base/units.hpp"

namespace fallow::node {

struct Core {
  std::vector<int> cpus;  ///< Its hardware threads, as the OS numbers them.
  unsigned domain = 0;    ///< Its NUMA node, counted from 0.
  unsigned place = 0;     ///< Among all of the machine's cores, in the order that Slurm uses too.
};

/// The part of this machine that the process was given.
struct Topology {
  std::vector<Core> cores{};  ///< In hwloc's logical order, so that neighbours share caches.
  Bytes memory = 0;
  unsigned machine_cores = 0;               ///< Those that the process may not use included.
  unsigned machine_cpus = 0;                ///< Likewise.
  std::vector<int> domain_numbers{};        ///< Each NUMA node, as the OS numbers them.
  std::vector<unsigned> machine_domains{};  ///< The NUMA node of each of the machine's cores.

  /// Keeps within the affinity mask, the cpuset and the memory cgroup's limit.
  static Topology discover();

  /// The hardware threads of the cores at these positions, in order.
  [[nodiscard]] std::vector<int> cpus_of(const std::set<unsigned>& positions) const;
  /// The NUMA nodes of the machine's cores at these places.
  [[nodiscard]] std::set<unsigned> domains_of(const std::set<unsigned>& places) const;
  /// The NUMA nodes of the devices behind a network interface. Empty if the system does not say.
  [[nodiscard]] std::set<unsigned> domains_near(const std::string& interface) const;
};

}  // namespace fallow::node
