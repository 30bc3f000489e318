#pragma once

#include <fallow/lease.hpp>

#include "common/cli/command_line.hpp"

namespace fallow::cli {

/// The options of every command that takes a lease.
void add_lease_options(const CommandLine& line, LeaseOptions& lease);

/// Those of a call that is not part of a batch.
void add_call_options(const CommandLine& line, CallOptions& call);

/// The first two positionals, and --abi.
void add_code_and_function(const CommandLine& line, LeaseOptions& lease, std::string& function,
                           bool is_optional = false);

}  // namespace fallow::cli
