#pragma once

#include <vector>

#include "common/cli/command_line.hpp"

/// Each adds its subcommand to `fallow`.
namespace fallow::cli {

void add_invoke(const CommandLine& fallow);
void add_map(const CommandLine& fallow);
// `command` is what followed "--".
void add_local(const CommandLine& fallow, std::vector<std::string> command);
void add_up(const CommandLine& fallow, std::vector<std::string> command);
void add_pilot(const CommandLine& fallow, std::vector<std::string> command);
void add_run(const CommandLine& fallow, std::vector<std::string> command);

void add_listings(const CommandLine& fallow);
void add_usage(const CommandLine& fallow);
void add_doctor(const CommandLine& fallow);
void add_operations(const CommandLine& fallow);

/// Becomes fallow-image, or returns an exit status.
int run_image(std::vector<std::string> arguments);

}  // namespace fallow::cli
