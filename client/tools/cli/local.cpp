#include "client/local/private_cluster.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/user_command.hpp"
#include "common/net/address.hpp"
#include "common/node/topology.hpp"
#include "common/transport/registry.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

struct LocalArguments {
  int nodes = 1;
  client::PrivateCluster::Options cluster;
  std::vector<std::string> command;
};

/// Gives each node cores of its own for as long as the machine has some, and its share of memory.
void share_out(LocalArguments& arguments) {
  const auto machine = node::Topology::discover();
  const auto nodes = static_cast<std::size_t>(arguments.nodes);
  client::PrivateCluster::Options& cluster = arguments.cluster;
  if (cluster.cores == 0)
    cluster.cores = std::max(1, static_cast<int>(machine.cores.size() / nodes));
  if (cluster.memory == 0) cluster.memory = machine.memory / nodes;
  cluster.nodes.assign(nodes, {});
  const std::size_t each = std::min(static_cast<std::size_t>(cluster.cores), machine.cores.size());
  // One node keeps the whole machine to choose from.
  for (std::size_t core = 0; nodes > 1 && core < nodes * each; ++core) {
    const std::vector<int>& cpus = machine.cores[core % machine.cores.size()].cpus;
    std::ranges::copy(cpus, std::back_inserter(cluster.nodes[core / each]));
  }
}

int run_local(LocalArguments& arguments) {
  require_command(arguments.command, "local");
  share_out(arguments);
  const client::PrivateCluster cluster(arguments.cluster);
  return run_user_command(arguments.command, {"FALLOW_MANAGER=" + cluster.manager(),
                                              "FALLOW_KEY_FILE=" + cluster.key_file()});
}

}  // namespace

void add_local(const CommandLine& fallow, std::vector<std::string> command) {
  const auto arguments = std::make_shared<LocalArguments>();
  arguments->command = std::move(command);
  client::PrivateCluster::Options& cluster = arguments->cluster;
  const CommandLine line = fallow.subcommand("local", "Run a command against a private cluster");
  line.footer("Put the command last: fallow local [OPTIONS] -- COMMAND...");
  line.number("--nodes", arguments->nodes, 1, 256, "How many executors to start (default: 1)");
  line.number("--cores", cluster.cores, 1, limits::kCoresPerNode,
              "Cores on each node, which may be more than the machine has (default: its share)");
  line.option("--memory", "SIZE", into(cluster.memory, parse_bytes),
              "Memory on each node, such as 4G (default: its share)");
  line.option("--transport", "NAME", into(cluster.transport, transport::check_choice),
              "Allow only shm, verbs, tcp, fabric or fabric:PROVIDER");
  line.option(
      "--address", "IP",
      [&cluster](const std::string& text) { cluster.address = IpAddress::local(text).host(); },
      "The address or interface that workers use; RDMA needs its device's");
  line.action([arguments] { return run_local(*arguments); });
}

}  // namespace fallow::cli
