#pragma once

#include <map>

#include "common/base/process.hpp"

namespace fallow::node {

/// One of Slurm's programs, from `folder` or else from PATH, in an environment without the
/// variables that would filter or reshape what it prints. Times come as seconds since 1970.
Command slurm_command(std::vector<std::string> arguments, const std::string& folder = "");

/// What `scontrol show config` prints, by key.
std::map<std::string, std::string> parse_slurm_config(std::string_view text);

/// Throws for an option of sbatch with which a manager would lose track of its pilots.
void check_pilot_option(const std::string& option);

}  // namespace fallow::node
