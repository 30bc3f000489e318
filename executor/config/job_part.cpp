#include "executor/config/job_part.hpp"

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::executor {

JobPart JobPart::from(const Environment& environment, const node::Topology& machine) {
  const auto number = [&](const char* name) {
    return to_number<std::uint32_t>(value_of(environment, name)).value_or(0);
  };
  const std::string node = value_of(environment, "SLURMD_NODENAME");
  const std::uint32_t cpus = number("SLURM_CPUS_ON_NODE");
  if (node.empty() || cpus == 0)
    fail(ErrorCode::bad_config, "the executor is not in a Slurm job. Start it with sbatch or srun");
  JobPart part{fmt::format("{}.{}", node, number("SLURM_JOB_ID")), machine};

  const Bytes per_node = std::max(number("SLURM_MEM_PER_NODE"), number("FALLOW_JOB_MEMORY"));
  const Bytes memory =
      kMiB * (per_node != 0 ? per_node : Bytes{number("SLURM_MEM_PER_CPU")} * cpus);
  if (memory != 0) part.topology.memory = std::min(machine.memory, memory);

  // A site that does not bind jobs gives them no particular cores, and so we pin to none.
  std::vector<node::Core>& cores = part.topology.cores;
  if (cores.size() > cpus) {
    std::set<unsigned> all;
    for (unsigned core = 0; core < cores.size(); ++core) all.insert(core);
    cores.assign(cpus, {machine.cpus_of(all)});
  }
  return part;
}

}  // namespace fallow::executor
