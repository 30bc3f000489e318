#pragma once

#include <filesystem>
#include <set>

namespace fallow::executor {

/// The major numbers of the character devices through which a GPU is used.
std::set<unsigned> gpu_majors();

/// cgroup v2 has no list of devices: it runs a BPF program at each open. Throws if it cannot.
void deny_devices_by_bpf(const std::filesystem::path& cgroup, const std::set<unsigned>& majors);

}  // namespace fallow::executor
