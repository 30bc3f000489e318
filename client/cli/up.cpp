#include <fcntl.h>

#include "client/cli/commands.hpp"
#include "client/cli/guest.hpp"
#include "client/cli/reach.hpp"
#include "client/lib/private_cluster.hpp"
#include "common/base/capture.hpp"
#include "common/base/config.hpp"
#include "common/base/text.hpp"
#include "common/node/slurm_commands.hpp"
#include "common/rpc/client.hpp"
#include "common/rpc/key.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::cli {
namespace {

/// The site's prologs may run first.
constexpr Duration kNodesWithin = 5min;

/// The executor stops when srun's input ends, as it does however `fallow up` ends. One that cannot
/// start ends the whole step, and one that is killed does not.
constexpr const char* kOnEachNode = R"(trap : TERM
"$0" --lifeline 4 --config /dev/fd/3 4<&0 3<<END
$1
END
[ $(($? > 0 && $? < 128)) = 0 ])";

struct UpArguments {
  Reach reach;
  std::vector<std::string> command;
};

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

/// An executor on each of the job's nodes, for as long as this lasts.
class Step : Pinned {
 public:
  Step(int nodes, const std::string& config, const std::string& key_variable)
      : srun_(srun(nodes, config, key_variable)) {
    input_.read.reset();
  }
  ~Step() {
    input_.write.reset();
    if (srun_.wait(Clock::now() + 10s)) return;
    srun_.signal(SIGTERM);
    srun_.wait(Clock::now() + 10s);
  }

  std::optional<int> wait(Duration limit) { return srun_.wait(Clock::now() + limit); }

 private:
  [[nodiscard]] Command srun(int nodes, const std::string& config,
                             const std::string& key_variable) const {
    const std::string count = std::to_string(nodes);
    Command command{
        .arguments = {"srun", "--overlap", "--whole", "--nodes=" + count, "--ntasks=" + count,
                      "--ntasks-per-node=1", "--mpi=none", "--export=ALL", "--input=all", "--quiet",
                      "--wait=0", "--kill-on-bad-exit=1", "--job-name=fallow", "/bin/sh", "-c",
                      kOnEachNode, sibling_program("fallow-executor"), config},
        .fds = {input_.read.get(), nothing_.get()},
        .own_group = true};
    // They shape the user's own steps, and would leave ours a part of each node.
    std::erase_if(command.environment, [](const std::string& entry) {
      return std::ranges::any_of(
          std::array{"SRUN_", "SLURM_CPUS_PER_TASK=", "SLURM_TRES_PER_TASK=", "SLURM_NTASKS",
                     "SLURM_NPROCS=", "SLURM_CPU_BIND",
                     "SLURM_DISTRIBUTION=", "SLURM_EXACT=", "SLURM_EXCLUSIVE=", "SLURM_HINT="},
          [&](const char* prefix) { return entry.starts_with(prefix); });
    });
    add_jobs_memory(command.environment);
    set_variable(command.environment, key_variable);
    return command;
  }

  Pipe input_ = make_pipe();
  Fd nothing_{open("/dev/null", O_WRONLY | O_CLOEXEC)};
  Child srun_;
};

void await_nodes(const client::PrivateCluster& cluster, Step& step, int nodes) {
  std::optional<rpc::Client> manager;
  // gRPC's threads must not take the signals that are meant for the command.
  with_signals_blocked([&] {
    manager.emplace(cluster.manager(),
                    rpc::Credentials{.key = rpc::parse_key(cluster.key_text(), "")}, 5s);
    manager->list_nodes();
  });
  const Time began = Clock::now();
  bool has_told = false;
  for (int found = 0; (found = manager->list_nodes().nodes_size()) < nodes;) {
    if (const auto status = step.wait(20ms))
      fail(ErrorCode::system, "srun {} before the job's nodes had joined", describe_exit(*status));
    const std::string state = fmt::format("{} of the job's {} joined", found,
                                          counted(static_cast<unsigned>(nodes), "node"));
    if (Clock::now() > began + kNodesWithin)
      fail(ErrorCode::timed_out, "only {} in {}. They must reach {}; see --address", state,
           format_duration(kNodesWithin), cluster.manager());
    if (Clock::now() > began + 10s && !std::exchange(has_told, true)) notice(state + " so far");
  }
}

int run_up(const UpArguments& arguments) {
  require_command(arguments.command, "up");
  if (environment_variable("SLURM_HET_SIZE"))
    fail(ErrorCode::invalid_argument,
         "`fallow up` cannot lend a heterogeneous job. Use an ordinary one, or `fallow pilot`");
  const auto names = environment_variable("SLURM_JOB_NODELIST");
  const auto nodes = to_number<int>(environment_variable("SLURM_JOB_NUM_NODES").value_or(""));
  if (!names || !nodes) {
    fail(ErrorCode::invalid_argument,
         "this is not a Slurm job. Run `fallow up` in a batch script or under salloc; or see "
         "`fallow pilot` and `fallow local`");
  }
  const client::PrivateCluster cluster(
      {.nodes = {}, .listen = arguments.reach.listen({"--all", "--nodes=" + *names})});
  const std::string key = fmt::format("{}={}", rpc::kKeyVariable, trim(cluster.key_text()));
  Step step(
      *nodes,
      fmt::format(
          "manager = {}\nlog_level = 'warning'\nslurm.mode = 'job'\nslurm.leave_after = '20s'\n"
          "network.address = {}\nnetwork.transports = {}",
          toml_string(cluster.manager()), toml_string(arguments.reach.node_address()),
          toml_string(arguments.reach.transport)),
      key);
  await_nodes(cluster, step, *nodes);
  return run_guest(arguments.command, {"FALLOW_MANAGER=" + cluster.manager(), key});
}

}  // namespace

void add_up(const CommandLine& fallow, std::vector<std::string> command) {
  const auto arguments = std::make_shared<UpArguments>();
  arguments->command = std::move(command);
  const CommandLine line =
      fallow.subcommand("up", "Run a command against a cluster of this Slurm job's nodes");
  line.footer("Put the command last: fallow up [OPTIONS] -- COMMAND...");
  arguments->reach.add_options(line);
  line.action([arguments] { return run_up(*arguments); });
}

}  // namespace fallow::cli
