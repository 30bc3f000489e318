#pragma once

#include <fallow/client.hpp>

#include "common/base/command_line.hpp"

namespace fallow::cli {

/// The options of every command that takes a lease.
void add_lease_options(const CommandLine& line, LeaseOptions& lease);

}  // namespace fallow::cli
