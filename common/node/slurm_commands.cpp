#include "common/node/slurm_commands.hpp"

#include <algorithm>
#include <array>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::node {

Command slurm_command(std::vector<std::string> arguments, const std::string& folder) {
  constexpr std::array kShaping{
      "SCANCEL_",         "SCONTROL_",         "SINFO_",       "SQUEUE_",     "SLURM_CLUSTERS=",
      "SBATCH_CLUSTERS=", "SBATCH_ARRAY_INX=", "SBATCH_WAIT=", "SLURM_JSON=", "SLURM_YAML="};
  Command command{std::move(arguments)};
  if (!folder.empty()) command.arguments.at(0).insert(0, folder + "/");
  std::erase_if(command.environment, [&](const std::string& entry) {
    return std::ranges::any_of(kShaping,
                               [&](const char* prefix) { return entry.starts_with(prefix); });
  });
  set_variable(command.environment, "SLURM_TIME_FORMAT=%s");
  return command;
}

std::map<std::string, std::string> parse_slurm_config(std::string_view text) {
  std::map<std::string, std::string> values;
  for (const std::string& line : split(text, '\n')) {
    const std::size_t equals = line.find('=');
    if (equals != std::string::npos)
      values.emplace(trim(line.substr(0, equals)), trim(line.substr(equals + 1)));
  }
  return values;
}

unsigned slurm_release(const std::string& version) {
  std::vector<std::string> parts = split(version.substr(0, version.find('-')), '.');
  parts.resize(3);
  unsigned release = 0;
  for (const std::string& part : parts)
    release = release << 8U | to_number<unsigned>(part).value_or(0);
  return release;
}

bool steps_await_prologs(const std::string& version) {
  return slurm_release(version) >= slurm_release("23.02.2");
}

/// With NoHold, or without DeferBatch, a job's first step may reach a node before Alloc's request
/// for the prolog. An old slurmd then notes the job as it checks the step's credential, and so
/// takes the prolog to have run.
bool may_skip_prologs(std::map<std::string, std::string> config) {
  const std::vector<std::string> flags = split(lower(config["PrologFlags"]), ',');
  const auto has = [&](const char* flag) { return std::ranges::count(flags, flag) > 0; };
  return !steps_await_prologs(config["SLURM_VERSION"]) && has("alloc") &&
         (has("nohold") || !has("deferbatch"));
}

void check_pilot_option(const std::string& option) {
  constexpr std::array kPrefixes{"-M",        "--cluster=", "--clusters",  "-a", "--array",  "-W",
                                 "--wait=",   "--wrap",     "--test-only", "-N", "--nodes=", "-n",
                                 "--ntasks=", "-J",         "--job-name",  "-o", "--output", "-e",
                                 "--error",   "-D",         "--chdir"};
  const std::string word = option + "=";
  if (std::ranges::none_of(kPrefixes, [&](const char* prefix) { return word.starts_with(prefix); }))
    return;
  fail(ErrorCode::invalid_argument,
       "a pilot is one task on this cluster, which Fallow names and logs, so leave out {}",
       quote(option));
}

}  // namespace fallow::node
