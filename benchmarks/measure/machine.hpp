#pragma once

#include <map>
#include <string>

#include "common/base/units.hpp"

namespace fallow::bench {

using Facts = std::map<std::string, std::string>;

/// The hardware and the system that this process runs on.
Facts describe_machine();

/// The most that a process has had in memory.
Bytes peak_resident_bytes(int pid);

}  // namespace fallow::bench
