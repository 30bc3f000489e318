#pragma once

#include <map>

#include "common/base/process.hpp"

namespace fallow::node {

/// One of Slurm's programs, from `folder` or else from PATH, in an environment without the
/// variables that would filter or reshape what it prints. Times come as seconds since 1970.
Command slurm_command(std::vector<std::string> arguments, const std::string& folder = "");

/// What `scontrol show config` prints, by key.
std::map<std::string, std::string> parse_slurm_config(std::string_view text);

/// "22.05.8" as SLURM_VERSION_NUMBER has it: a byte for each part.
unsigned slurm_release(const std::string& version);
/// Whether its slurmd holds a step until the prolog has run, whatever PrologFlags has.
bool steps_await_prologs(const std::string& version);

/// Whether a Slurm with that config may start a job without its prolog.
bool may_skip_prologs(std::map<std::string, std::string> config);
inline constexpr const char* kWhyPrologsAreSkipped =
    "with its PrologFlags, this Slurm may start a job without its prolog, on cores that workers "
    "still have";
inline constexpr const char* kHowToKeepPrologs =
    "In slurm.conf, give PrologFlags DeferBatch and not NoHold";

/// Throws for an option of sbatch with which a manager would lose track of its pilots.
void check_pilot_option(const std::string& option);

}  // namespace fallow::node
