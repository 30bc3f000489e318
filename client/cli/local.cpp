#include <csignal>

#include "client/cli/commands.hpp"
#include "client/lib/private_cluster.hpp"
#include "common/base/address.hpp"
#include "common/node/topology.hpp"
#include "common/transport/rendezvous.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

/// As shells report it.
constexpr int kCannotRun = 127;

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

/// Waits for the command, and passes on the signals that were meant for it.
int supervise(Child& command, const sigset_t& signals) {
  for (;;) {
    if (const auto status = command.wait(Clock::now())) return shell_status(*status);
    siginfo_t info{};
    const int number = sigwaitinfo(&signals, &info);
    // The terminal has told the command itself.
    if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) command.signal(number);
  }
}

int run_local(LocalArguments& arguments) {
  if (arguments.command.empty()) {
    fail(ErrorCode::invalid_argument,
         "give a command after --, as in `fallow local -- ./my-program`");
  }
  share_out(arguments);
  (void)std::signal(SIGCHLD, SIG_DFL);
  const client::PrivateCluster cluster(arguments.cluster);

  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  Command command{arguments.command};
  set_variable(command.environment, "FALLOW_MANAGER=" + cluster.manager());
  set_variable(command.environment, "FALLOW_KEY_FILE=" + cluster.key_file());
  try {
    Child child(command);
    return supervise(child, signals);
  } catch (const Error& error) {
    notice(error.what());
    return kCannotRun;
  }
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
  line.option(
      "--memory", "SIZE",
      [&cluster](const std::string& text) { cluster.memory = parse_bytes(text); },
      "Memory on each node, such as 4G (default: its share)");
  line.option(
      "--transport", "NAME",
      [&cluster](const std::string& text) {
        transport::expand_choice(text);
        cluster.transport = text;
      },
      "Allow only shm, verbs, fabric or fabric:PROVIDER");
  line.option(
      "--address", "IP",
      [&cluster](const std::string& text) { cluster.address = IpAddress::local(text).host(); },
      "The address or interface that workers use; RDMA needs its device's");
  line.action([arguments] { return run_local(*arguments); });
}

}  // namespace fallow::cli
