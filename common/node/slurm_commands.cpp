#include "common/node/slurm_commands.hpp"

#include <algorithm>
#include <array>

namespace fallow::node {

Command slurm_command(std::vector<std::string> arguments, const std::string& folder) {
  constexpr std::array kShaping{"SCANCEL_",        "SCONTROL_",   "SINFO_",     "SQUEUE_",
                                "SLURM_CLUSTERS=", "SLURM_JSON=", "SLURM_YAML="};
  Command command{std::move(arguments)};
  if (!folder.empty()) command.arguments.at(0).insert(0, folder + "/");
  std::erase_if(command.environment, [&](const std::string& entry) {
    return std::ranges::any_of(kShaping,
                               [&](const char* prefix) { return entry.starts_with(prefix); });
  });
  set_variable(command.environment, "SLURM_TIME_FORMAT=%s");
  return command;
}

}  // namespace fallow::node
