#pragma once

#include <sys/types.h>

#include <vector>

namespace fallow::executor {

/// Sets the nice value of these processes' groups and sessions, to no less than our own. It takes
/// root to lower it again.
void renice(const std::vector<pid_t>& processes, int nice);

}  // namespace fallow::executor
