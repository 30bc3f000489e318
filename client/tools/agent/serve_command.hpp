#pragma once

#include "common/cli/command_line.hpp"

namespace fallow::agent {

/// What `fallow serve` becomes.
void add_serve(const CommandLine& line);

}  // namespace fallow::agent
