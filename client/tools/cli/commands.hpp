#pragma once

#include <vector>

#include "common/cli/command_line.hpp"

/// Each adds its subcommand to `fallow`.
namespace fallow::cli {

void add_invoke(const CommandLine& fallow);
// `words` are all of the program's.
void add_map(const CommandLine& fallow, std::vector<std::string> words);
// `command` is what followed "--".
void add_local(const CommandLine& fallow, std::vector<std::string> command);
void add_up(const CommandLine& fallow, std::vector<std::string> command);
void add_pilot(const CommandLine& fallow, std::vector<std::string> command);
void add_run(const CommandLine& fallow, std::vector<std::string> words,
             std::vector<std::string> command);
void add_state_commands(const CommandLine& fallow, std::vector<std::string> command);

void add_batch_commands(const CommandLine& fallow);
void add_function_commands(const CommandLine& fallow);
void add_agent_commands(const CommandLine& fallow);
void add_listings(const CommandLine& fallow);
void add_usage(const CommandLine& fallow);
void add_doctor(const CommandLine& fallow);
void add_operations(const CommandLine& fallow);

/// Becomes another of our programs, or returns an exit status.
int become(const std::string& program, std::vector<std::string> arguments);
/// Returns an exit status.
int run_stored_calls();

}  // namespace fallow::cli
