#pragma once

#include <csignal>

#include "common/base/process.hpp"

/// The user's command, which `fallow local`, `up` and `pilot` run against a cluster of their own.
namespace fallow::cli {

/// Throws unless there is one.
void require_command(const std::vector<std::string>& command, const char* subcommand);

/// Runs it with `variables` in place of any that name another cluster, passes on the signals that
/// were meant for it, and returns its status as a shell would.
int run_user_command(const std::vector<std::string>& command, const Environment& variables);

}  // namespace fallow::cli
