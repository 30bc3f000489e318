#include <deque>
#include <list>
#include <set>

#include "client/local/private_cluster.hpp"
#include "client/tools/cli/cluster_network.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/error_relay.hpp"
#include "client/tools/cli/job_step.hpp"
#include "client/tools/cli/ssh_host.hpp"
#include "client/tools/cli/user_command.hpp"
#include "common/base/config.hpp"
#include "common/base/text.hpp"
#include "common/net/host_list.hpp"
#include "common/rpc/client.hpp"
#include "common/rpc/key.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::cli {
namespace {

/// The site's prologs may run first.
constexpr Duration kJobsNodesWithin = 5min;
constexpr Duration kHostsWithin = 30s;

struct UpArguments {
  ClusterNetwork network;
  std::vector<std::string> hosts;
  std::string ssh = "ssh";
  std::vector<std::string> command;
};

/// `check` throws if they never will.
void await_nodes(const client::PrivateCluster& cluster, std::size_t nodes, Duration limit,
                 const Task& check) {
  std::optional<rpc::Client> manager;
  // gRPC's threads must not take the signals that are meant for the command.
  with_signals_blocked([&] {
    manager.emplace(cluster.manager(),
                    rpc::Credentials{.key = rpc::parse_key(cluster.key_text(), "")}, 5s);
    manager->list_nodes();
  });
  const Time began = Clock::now();
  bool has_told = false;
  for (int found = 0; std::cmp_less(found = manager->list_nodes().nodes_size(), nodes);) {
    std::this_thread::sleep_for(20ms);
    check();
    const std::string state = fmt::format("{} of {} joined", found, counted(nodes, "node"));
    if (Clock::now() > began + limit)
      fail(ErrorCode::timed_out, "only {} in {}. They must reach {}; see --address", state,
           format_duration(limit), cluster.manager());
    if (Clock::now() > began + 10s && !std::exchange(has_told, true)) notice(state + " so far");
  }
}

std::string executor_config(const UpArguments& arguments, const client::PrivateCluster& cluster) {
  return fmt::format(
      "manager = {}\nlog_level = 'warning'\nnetwork.address = {}\nnetwork.transports = {}\n"
      "slurm.leave_after = '20s'",
      toml_string(cluster.manager()), toml_string(arguments.network.node_address()),
      toml_string(arguments.network.transport));
}

std::string key_variable(const client::PrivateCluster& cluster) {
  return fmt::format("{}={}", rpc::kKeyVariable, trim(cluster.key_text()));
}

int run_against(const client::PrivateCluster& cluster, const UpArguments& arguments) {
  return run_user_command(arguments.command,
                          {"FALLOW_MANAGER=" + cluster.manager(), key_variable(cluster)});
}

int run_in_job(const UpArguments& arguments) {
  if (environment_variable("SLURM_HET_SIZE"))
    fail(ErrorCode::invalid_argument,
         "`fallow up` cannot lend a heterogeneous job. Use an ordinary one, or `fallow pilot`");
  const auto names = environment_variable("SLURM_JOB_NODELIST");
  const auto nodes = to_number<int>(environment_variable("SLURM_JOB_NUM_NODES").value_or(""));
  if (!names || !nodes) {
    fail(
        ErrorCode::invalid_argument,
        "this is not a Slurm job. Name machines with --hosts, or run `fallow up` in a batch script "
        "or under salloc; or see `fallow pilot` and `fallow local`");
  }
  const client::PrivateCluster cluster(
      {.nodes = {}, .listen = arguments.network.listen({"--all", "--nodes=" + *names})});
  Coprocess step(job_step(*nodes, executor_config(arguments, cluster) + "\nslurm.mode = 'job'",
                          key_variable(cluster)));
  await_nodes(cluster, static_cast<std::size_t>(*nodes), kJobsNodesWithin, [&] {
    if (const auto status = step.wait(Clock::now()))
      fail(ErrorCode::system, "srun {} before the job's nodes had joined", describe_exit(*status));
  });
  return run_against(cluster, arguments);
}

IpAddress address_towards(const std::list<SshHost>& hosts) {
  std::optional<IpAddress> found;
  for (const SshHost& host : hosts) {
    // This machine may be one of them.
    if (const auto ours = host.our_address(); ours && (!found || found->is_loopback()))
      found = ours;
  }
  if (found) return *found;
  fail(ErrorCode::invalid_argument,
       "cannot tell which address of this machine the hosts reach. Name it with --address");
}

std::list<SshHost> log_in_to(const std::vector<std::string>& logins,
                             const std::vector<std::string>& ssh, int errors) {
  // The sshd of a jump host drops logins at random once ten are under way.
  constexpr std::size_t kAtOnce = 8;
  // Only if need be, since the command inherits it.
  if (logins.size() > 200) raise_file_limit();
  std::list<SshHost> hosts;
  std::deque<SshHost*> under_way;
  std::string bundle;
  for (const std::string& login : logins) {
    under_way.push_back(&hosts.emplace_back(ssh, login, errors));
    if (under_way.size() < kAtOnce) continue;
    under_way.front()->prepare(bundle);
    under_way.pop_front();
  }
  for (SshHost* host : under_way) host->prepare(bundle);
  return hosts;
}

int run_on_hosts(const UpArguments& arguments) {
  std::vector<std::string> ssh = split(trim(arguments.ssh), ' ');
  std::erase(ssh, "");
  if (ssh.empty())
    fail(ErrorCode::invalid_argument, "--ssh is empty. Give a command, or leave it out");
  // It outlasts the hosts, or they would complain of its end.
  std::optional<client::PrivateCluster> cluster;
  const ErrorRelay errors;
  const std::vector<std::string> logins = read_hosts(arguments.hosts, "--hosts");
  std::set<std::string> names;
  for (const std::string& login : logins) {
    if (!names.insert(SshHost::name_in(login)).second)
      fail(ErrorCode::invalid_argument, "--hosts has {} twice. Name each machine once",
           SshHost::name_in(login));
  }
  std::list<SshHost> hosts = log_in_to(logins, ssh, errors.fd());
  const std::string& interface = arguments.network.interface;
  cluster.emplace(client::PrivateCluster::Options{
      .nodes = {},
      .listen =
          (interface.empty() ? address_towards(hosts) : IpAddress::local(interface)).with_port(0)});
  for (SshHost& host : hosts)
    host.start(std::string(trim(cluster->key_text())), executor_config(arguments, *cluster));
  await_nodes(*cluster, hosts.size(), kHostsWithin,
              [&] { std::ranges::for_each(hosts, &SshHost::check); });
  const int status = run_against(*cluster, arguments);
  std::ranges::for_each(hosts, &SshHost::hang_up);
  return status;
}

}  // namespace

void add_up(const CommandLine& fallow, std::vector<std::string> command) {
  const auto arguments = std::make_shared<UpArguments>();
  arguments->command = std::move(command);
  const CommandLine line = fallow.subcommand(
      "up", "Run a command against a cluster of this Slurm job's nodes, or of hosts over ssh");
  line.footer("Put the command last: fallow up [OPTIONS] -- COMMAND...");
  line.repeated(
      "--hosts", "HOSTS",
      [arguments](const std::string& text) { arguments->hosts.push_back(text); },
      "Machines to log in to, as in a,b or me@n[01-16] (default: the job's nodes)");
  line.option("--ssh", "COMMAND", arguments->ssh, "How to log in, as in 'ssh -p 2222'");
  arguments->network.add_options(line);
  line.action([arguments] {
    require_command(arguments->command, "up");
    return arguments->hosts.empty() ? run_in_job(*arguments) : run_on_hosts(*arguments);
  });
}

}  // namespace fallow::cli
