#pragma once

#include <map>
#include <string>

#include "common/base/units.hpp"

namespace fallow::bench {

using Facts = std::map<std::string, std::string>;

/// The hardware and the system that this process runs on.
Facts describe_machine();

/// What a process has in memory. 0 stands for this one.
Bytes resident_bytes(int pid = 0);

}  // namespace fallow::bench
