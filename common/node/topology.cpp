#include "common/node/topology.hpp"

#include <hwloc.h>

#include <filesystem>
#include <fstream>

#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/handle.hpp"
#include "common/node/own_cgroup.hpp"

namespace fallow::node {
namespace {

/// The tightest limit on this process's memory cgroup or any above it, in v1 or v2.
Bytes cgroup_memory_limit() {
  Bytes least = ~Bytes{0};
  for (const auto& [controller, file] :
       {std::pair("", "memory.max"), std::pair("memory", "memory.limit_in_bytes")}) {
    const auto place = own_cgroup(controller);
    if (!place) continue;
    for (auto folder = place->folder;; folder = folder.parent_path()) {
      if (Bytes limit = 0; std::ifstream(folder / file) >> limit) least = std::min(least, limit);
      if (folder == place->mount || !folder.has_relative_path()) break;
    }
  }
  return least;
}

unsigned domain_of(hwloc_topology_t machine, const hwloc_obj* cpu) {
  for (hwloc_obj_t node = nullptr;
       (node = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_NUMANODE, node)) != nullptr;) {
    if (hwloc_bitmap_intersects(node->cpuset, cpu->cpuset) != 0) return node->logical_index;
  }
  return 0;
}

}  // namespace

Topology Topology::discover() {
  hwloc_topology_t machine = nullptr;
  check_system(hwloc_topology_init(&machine), "start hwloc");
  const Handle<hwloc_topology, hwloc_topology_destroy> owner(machine);
  // Without this flag hwloc visits every CPU, those of other people's jobs too.
  hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  check_system(hwloc_topology_load(machine), "read the machine's topology");

  // A topology from HWLOC_XMLFILE or HWLOC_SYNTHETIC is not the one that the mask refers to.
  const bool is_real = hwloc_topology_is_thissystem(machine) != 0;
  const std::vector<int> allowed = allowed_cpus();
  Topology result;
  const hwloc_obj* last_core = nullptr;
  for (hwloc_obj_t cpu = nullptr;
       (cpu = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, cpu)) != nullptr;) {
    const auto number = static_cast<int>(cpu->os_index);
    if (is_real && !std::ranges::binary_search(allowed, number)) continue;
    const hwloc_obj* core = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_CORE, cpu);
    if (core == nullptr || core != last_core) result.cores.push_back({{}, domain_of(machine, cpu)});
    result.cores.back().cpus.push_back(number);
    last_core = core;
  }
  if (result.cores.empty())
    fail(ErrorCode::system, "hwloc finds no core that this process may use");
  result.memory = std::min<Bytes>(hwloc_get_root_obj(machine)->total_memory, cgroup_memory_limit());
  return result;
}

}  // namespace fallow::node
