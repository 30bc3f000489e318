#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

/// Other processes, as /proc shows them.
namespace fallow {

struct ProcessStatus {
  pid_t parent = 0;
  bool is_zombie = false;  ///< All of its threads have ended.
  /// With the pid, it tells a process from a later one.
  std::uint64_t start_time = 0;
};

std::optional<ProcessStatus> process_status(pid_t pid);
std::vector<pid_t> threads_of(pid_t pid);

/// Living and unreaped.
std::vector<pid_t> children_of(pid_t parent);
/// Living.
std::vector<pid_t> descendants_of(pid_t ancestor);

}  // namespace fallow
