#include "client/tools/cli/job_step.hpp"

#include <algorithm>
#include <set>

#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/node/slurm_commands.hpp"

namespace fallow::cli {
namespace {

/// The executor stops when srun's input ends, as it does however `fallow up` ends. One that cannot
/// start ends the whole step, and one that is killed does not.
constexpr const char* kOnEachNode = R"(trap : TERM
"$0" --lifeline 4 --config /dev/fd/3 4<&0 3<<END
$1
END
[ $(($? > 0 && $? < 128)) = 0 ])";

/// Under salloc, the environment has the job's memory only if the user named it; and 0 is a node's
/// all.
void add_jobs_memory(Environment& environment) {
  const auto is_set = [&](const char* name) {
    return to_number<Bytes>(value_of(environment, name)).value_or(0) > 0;
  };
  if (is_set("SLURM_MEM_PER_CPU") || is_set("SLURM_MEM_PER_NODE")) return;
  const auto ask = [](std::vector<std::string> words) {
    return output_of(node::slurm_command(std::move(words)), 1min);
  };
  for (const std::string& word :
       split(ask({"scontrol", "--oneliner", "show", "job", value_of(environment, "SLURM_JOB_ID")}),
             ' ')) {
    const auto halves = split(word, '=');
    if (halves.size() != 2 || halves[1] == "0" ||
        (halves[0] != "MinMemoryCPU" && halves[0] != "MinMemoryNode"))
      continue;
    return set_variable(environment, fmt::format("SLURM_MEM_PER_{}={}",
                                                 halves[0] == "MinMemoryCPU" ? "CPU" : "NODE",
                                                 parse_bytes(halves[1]) / kMiB));
  }
  std::set<Bytes> sizes;
  for (const std::string& line :
       split(ask({"sinfo", "--all", "--noheader", "--Node", "--format=%m",
                  "--nodes=" + value_of(environment, "SLURM_JOB_NODELIST")}),
             '\n')) {
    if (const auto size = to_number<Bytes>(line)) sizes.insert(*size);
  }
  // A site that does not count memory leaves RealMemory at 1.
  if (!sizes.empty() && *sizes.begin() > 1)
    set_variable(environment, fmt::format("FALLOW_JOB_MEMORY={}", *sizes.begin()));
}

/// Elsewhere srun complains of any --cpu-bind.
bool binds_tasks() {
  const std::string config = output_of(node::slurm_command({"scontrol", "show", "config"}), 1min);
  return std::ranges::any_of(split(config, '\n'), [](const std::string& line) {
    return line.starts_with("TaskPlugin ") && line.find("none") == std::string::npos &&
           line.find("(null)") == std::string::npos;
  });
}

}  // namespace

Command job_step(int nodes, const std::string& config, const std::string& key_variable) {
  const std::string count = std::to_string(nodes);
  Command command{
      .arguments = {"srun", "--overlap", "--whole", "--nodes=" + count, "--ntasks=" + count,
                    "--ntasks-per-node=1", "--mpi=none", "--export=ALL", "--input=all", "--quiet",
                    "--wait=0", "--kill-on-bad-exit=1", "--job-name=fallow", "/bin/sh", "-c",
                    kOnEachNode, sibling_program("fallow-executor"), config},
      .own_group = true};
  // Or a site's or the job's default may leave the executor one core of each node.
  if (binds_tasks()) command.arguments.insert(command.arguments.begin() + 1, "--cpu-bind=none");
  // They shape the user's own steps, and would leave ours a part of each node.
  std::erase_if(command.environment, [](const std::string& entry) {
    return std::ranges::any_of(
        std::array{"SRUN_", "SLURM_CPUS_PER_TASK=", "SLURM_TRES_PER_TASK=", "SLURM_NTASKS",
                   "SLURM_NPROCS=", "SLURM_CPUS_PER_GPU=", "SLURM_CPU_BIND",
                   "SLURM_DISTRIBUTION=", "SLURM_EXACT=", "SLURM_EXCLUSIVE=", "SLURM_HINT="},
        [&](const char* prefix) { return entry.starts_with(prefix); });
  });
  add_jobs_memory(command.environment);
  set_variable(command.environment, key_variable);
  return command;
}

}  // namespace fallow::cli
