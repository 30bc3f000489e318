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
  // Without the first flag hwloc visits every CPU, those of other people's jobs too.
  hwloc_topology_set_flags(
      machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING | HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  check_system(hwloc_topology_load(machine), "read the machine's topology");

  // A topology from HWLOC_XMLFILE or HWLOC_SYNTHETIC is not the one that the mask refers to.
  const bool is_real = hwloc_topology_is_thissystem(machine) != 0;
  const std::vector<int> allowed = allowed_cpus();
  Topology result;
  const hwloc_obj* last_core = nullptr;
  for (hwloc_obj_t cpu = nullptr;
       (cpu = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, cpu)) != nullptr;) {
    const hwloc_obj* core = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_CORE, cpu);
    if (std::exchange(last_core, core) != core || core == nullptr) ++result.machine_cores;
    result.machine_domains.resize(result.machine_cores, domain_of(machine, cpu));
    ++result.machine_cpus;
    const auto number = static_cast<int>(cpu->os_index);
    if (is_real && !std::ranges::binary_search(allowed, number)) continue;
    const unsigned place = result.machine_cores - 1;
    if (result.cores.empty() || result.cores.back().place != place)
      result.cores.push_back({{}, domain_of(machine, cpu), place});
    result.cores.back().cpus.push_back(number);
  }
  if (result.cores.empty())
    fail(ErrorCode::system, "hwloc finds no core that this process may use");
  for (hwloc_obj_t node = nullptr;
       (node = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_NUMANODE, node)) != nullptr;) {
    result.domain_numbers.push_back(static_cast<int>(node->os_index));
    if (hwloc_bitmap_isset(hwloc_topology_get_allowed_nodeset(machine), node->os_index) != 0)
      result.memory += node->attr->numanode.local_memory;
  }
  result.memory = std::min(result.memory, cgroup_memory_limit());
  return result;
}

std::vector<int> Topology::cpus_of(const std::set<unsigned>& positions) const {
  std::set<int> cpus;
  for (const unsigned position : positions)
    cpus.insert(cores.at(position).cpus.begin(), cores.at(position).cpus.end());
  return {cpus.begin(), cpus.end()};
}

std::set<unsigned> Topology::domains_of(const std::set<unsigned>& places) const {
  std::set<unsigned> domains;
  for (const unsigned place : places) {
    if (place < machine_domains.size()) domains.insert(machine_domains[place]);
  }
  return domains;
}

std::set<unsigned> Topology::domains_near(const std::string& interface) const {
  const std::filesystem::path folder = "/sys/class/net/" + interface;
  std::set<unsigned> near;
  if (int number = -1; std::ifstream(folder / "device/numa_node") >> number) {
    const auto found = std::ranges::find(domain_numbers, number);
    if (found != domain_numbers.end())
      near.insert(static_cast<unsigned>(found - domain_numbers.begin()));
  }
  // A bond or a VLAN stands on other interfaces.
  constexpr std::string_view kLower = "lower_";
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kLower)) near.merge(domains_near(name.substr(kLower.size())));
  }
  return near;
}

}  // namespace fallow::node
