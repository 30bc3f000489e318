#include <sys/signalfd.h>

#include <filesystem>

#include "client/local/private_cluster.hpp"
#include "client/tools/cli/cluster_network.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/user_command.hpp"
#include "common/base/config.hpp"
#include "common/base/locations.hpp"
#include "common/base/text.hpp"
#include "common/node/slurm_commands.hpp"
#include "common/rpc/key.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

struct PilotArguments {
  ClusterNetwork network;
  int port = 0;
  /// Keys of the manager's [pilots], as TOML. The defaults are the manager's.
  std::map<std::string, std::string> pilots;
  std::vector<std::string> sbatch_options;
  std::vector<std::string> node_filter;
  std::vector<std::string> command;
};

std::string manager_config(const PilotArguments& arguments) {
  std::vector<std::string> options;
  for (const std::string& option : arguments.sbatch_options) options.push_back(toml_string(option));
  std::string config = fmt::format(
      "log_level = '{}'\nslurm.mode = 'pilot'\n[pilots]\naddress = {}\ntransports = "
      "{}\nsbatch_options = [{}]\n",
      arguments.command.empty() ? "info" : "warning", toml_string(arguments.network.node_address()),
      toml_string(arguments.network.transport), join(options, ", "));
  for (const auto& [key, value] : arguments.pilots)
    config += fmt::format("{} = {}\n", key, toml_string(value));
  return config;
}

int serve_until_stopped(const client::PrivateCluster& cluster) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    // Under nohup it must outlive the terminal.
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
      sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const Fd signalled(check_system(signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals"));
  notice("pilots will be submitted when leases wait, until you stop this. In other shells, run:");
  fmt::print("export FALLOW_MANAGER={} FALLOW_KEY_FILE={}\n", shell_word(cluster.manager()),
             shell_word(cluster.key_file()));
  (void)std::fflush(stdout);
  std::array fds{pollfd{signalled.get(), POLLIN, 0}, pollfd{cluster.manager_lifeline(), POLLIN, 0}};
  poll_until(fds, Clock::now() + kForever);
  if (fds[0].revents == 0)
    fail(ErrorCode::system, "the manager has died. Its pilots will end by themselves");
  return 0;
}

int run_pilot(const PilotArguments& arguments) {
  const std::string listen = arguments.network.listen(arguments.node_filter, arguments.port);
  // Pilots read it on their nodes, and a key in a job's script or environment would be stored.
  const std::string key_file = std::filesystem::absolute(user_config_folder() + "/cluster.key");
  rpc::make_key(key_file);
  const client::PrivateCluster cluster({.nodes = {},
                                        .listen = listen,
                                        .key_file = key_file,
                                        .manager_config = manager_config(arguments)});
  if (arguments.command.empty()) return serve_until_stopped(cluster);
  return run_user_command(arguments.command,
                          {"FALLOW_MANAGER=" + cluster.manager(), "FALLOW_KEY_FILE=" + key_file});
}

void add_limits(const CommandLine& line, PilotArguments& arguments) {
  const auto number = [&](const char* key, int most) {
    return [=, &arguments](const std::string& text) {
      arguments.pilots[key] = std::to_string(parse_number(text, 1, most));
    };
  };
  const auto time = [&](const char* key, Duration least) {
    return [=, &arguments](const std::string& text) {
      if (parse_duration(text) < least)
        fail(ErrorCode::invalid_argument, "the least is {}", format_duration(least));
      arguments.pilots[key] = text;
    };
  };
  line.option("--max-pilots", "N", number("max_pilots", 10'000),
              "How many jobs to have at most, each on one node (default: 4)");
  line.option("-c,--cores", "N", number("cores", limits::kCoresPerNode),
              "Cores for each (default: 4)");
  line.option(
      "--memory,--mem", "SIZE",
      [&arguments](const std::string& text) {
        if (parse_bytes(text) < limits::kLeastMemory)
          fail(ErrorCode::invalid_argument, "the least is {}", format_bytes(limits::kLeastMemory));
        arguments.pilots["memory"] = text;
      },
      "Memory for each, such as 16G (default: 1G a core)");
  line.option("-t,--time", "T", time("time_limit", 1min),
              "The time limit of each, such as 30m (default: 1h)");
  line.option("--idle", "T", time("idle", 1s),
              "How long to keep one that has no lease (default: 2m)");
}

}  // namespace

void add_pilot(const CommandLine& fallow, std::vector<std::string> command) {
  const auto arguments = std::make_shared<PilotArguments>();
  arguments->command = std::move(command);
  const CommandLine line =
      fallow.subcommand("pilot", "Start a manager of your own, which submits Slurm jobs to lend");
  line.footer(
      "With -- COMMAND... last, it runs that and ends. Otherwise it serves until it is stopped.");
  for (const std::string names :
       {"-A,--account", "-p,--partition", "-q,--qos", "-C,--constraint", "--reservation"}) {
    const std::string name = split(names, ',').back();
    line.option(
        names, "NAME",
        [name, &given = *arguments](const std::string& text) {
          given.sbatch_options.push_back(fmt::format("{}={}", name, text));
          if (name == "--partition") given.node_filter = {given.sbatch_options.back()};
        },
        "As for sbatch");
  }
  line.repeated(
      "--sbatch", "OPTION",
      [&given = *arguments](const std::string& text) {
        if (!text.starts_with('-'))
          fail(ErrorCode::invalid_argument,
               "give one of sbatch's options, as in --sbatch=--exclusive");
        node::check_pilot_option(text);
        given.sbatch_options.push_back(text);
      },
      "Any other option of sbatch, as in --sbatch=--exclude=n7");
  add_limits(line, *arguments);
  arguments->network.add_options(line);
  line.number("--port", arguments->port, 1, 65535, "The manager's (default: any that is free)");
  line.action([arguments] { return run_pilot(*arguments); });
}

}  // namespace fallow::cli
