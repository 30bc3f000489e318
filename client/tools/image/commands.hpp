#pragma once

#include "common/cli/command_line.hpp"

/// The subcommands of `fallow image`.
namespace fallow::pack {

void add_discover(const CommandLine& image);
void add_build(const CommandLine& image);
void add_inspect(const CommandLine& image);
void add_tune(const CommandLine& image);
void add_push_and_pull(const CommandLine& image);

}  // namespace fallow::pack
