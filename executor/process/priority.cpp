#include "executor/process/priority.hpp"

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>

namespace fallow::executor {

void renice(const std::vector<pid_t>& processes, int nice) {
  std::set<pid_t> groups;
  for (const pid_t pid : processes) {
    const pid_t group = getpgid(pid);
    if (group <= 0 || !groups.insert(group).second) continue;
    setpriority(PRIO_PGRP, static_cast<id_t>(group), std::max(nice, getpriority(PRIO_PROCESS, 0)));
    // Where the kernel shares the CPU among sessions, it goes by this instead.
    std::ofstream(fmt::format("/proc/{}/autogroup", pid)) << nice;
  }
}

}  // namespace fallow::executor
