// fallow deploy, undeploy, functions and agent.
#include <unistd.h>

#include "client/agent/submission.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/kept_code.hpp"
#include "client/tools/cli/lease_options.hpp"
#include "client/tools/cli/listing.hpp"
#include "common/base/affinity.hpp"
#include "common/base/datetime.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

struct DeployArguments {
  std::string name;
  agent::Deployment deployment;
};

/// The user's Python loads the file, and takes our options from its standard input.
int deploy_python(const DeployArguments& arguments) {
  const std::string python = find_program("python3");
  if (python.empty()) fail(ErrorCode::bad_code, "there is no python3 in PATH to load it with");
  const Fd options = make_memfd("fallow-deployment", wire::encode(arguments.deployment));
  lseek(options.get(), 0, SEEK_SET);
  // The package of this prefix comes last, so that one in the user's environment wins. The
  // working directory is left out, since others may write in it.
  constexpr const char* kLoader =
      "import sys; sys.path[:] = *filter(None, sys.path), *sys.argv[4:]\n"
      "from fallow._named import main; main(*sys.argv[1:4])";
  Child child(
      {.arguments = {python, "-c", kLoader, arguments.name, arguments.deployment.setup.lease.code,
                     arguments.deployment.function, installed_file("../python"),
                     installed_file(FALLOW_BIN_TO_LIB "/fallow/python")},
       .fds = {options.get()}});
  return shell_status(child.wait(Time::max()).value());
}

int run_deploy(DeployArguments& arguments) {
  agent::check_users_name(arguments.name);
  agent::Deployment& deployment = arguments.deployment;
  const LeaseOptions& lease = deployment.setup.lease;
  deployment.label = fmt::format("{} {}", lease.code, deployment.function);
  if (lease.code.ends_with(".py")) return deploy_python(arguments);
  agent::Draft draft;
  keep_code(lease, draft.path());
  use_kept_libraries(deployment.setup.lease, draft.path());
  const auto code =
      client::CodeFile::read(lease.code, lease.abi, client::copy_of_code(lease.code, draft.path()));
  client::find_function(code.functions, deployment.function, lease.code);
  deployment.digest = code.identity();
  agent::deploy(draft, arguments.name, deployment, detail::Inheritance::current());
  return 0;
}

void add_deploy(const CommandLine& line) {
  const auto arguments = std::make_shared<DeployArguments>();
  agent::Deployment& deployment = arguments->deployment;
  LeaseOptions& lease = deployment.setup.lease;
  lease.workers = static_cast<int>(allowed_cpus().size());
  line.option("NAME", "", arguments->name, "What to call it");
  add_code_and_function(line, lease, deployment.function);
  line.number("--workers", lease.workers, 1, limits::kWorkers,
              "At most this many (default: as many as you have CPUs)");
  line.option("--keep-warm", "T", into(deployment.keep_warm, parse_duration),
              "How long its last worker stays without a call (default: 1m)");
  add_call_options(line, deployment.setup.call);
  add_lease_options(line, lease);
  line.footer("CODE may also be a Python file. Deploying a name again replaces its function.");
  line.action([arguments] { return run_deploy(*arguments); });
}

void add_undeploy(const CommandLine& line) {
  const auto name = std::make_shared<std::string>();
  line.option("NAME", "", *name, "From `fallow functions`");
  line.action([name] {
    agent::AgentClient().ask(agent::Deploy{name->substr(name->starts_with('@') ? 1 : 0)});
    return 0;
  });
}

int list_functions(bool as_json) {
  Json entries = Json::array();
  Table table({"FUNCTION", "DIGEST", ">WORKERS", ">CALLS", "DEPLOYED", "CODE"});
  for (const auto& each : agent::AgentClient().ask(agent::ListFunctions())) {
    entries.push_back({{"name", each.name},
                       {"digest", each.digest},
                       {"workers", each.workers},
                       {"max_workers", each.most_workers},
                       {"calls", each.calls},
                       {"deployed", format_utc(each.deployed_ms)},
                       {"code", each.label}});
    table.add({each.name, each.digest.substr(0, 12),
               fmt::format("{}/{}", each.workers, each.most_workers), std::to_string(each.calls),
               format_utc(each.deployed_ms), printable(each.label)});
  }
  return print(entries, table, as_json);
}

int show_agent(bool as_json) {
  agent::AgentClient agent;
  Json entry{{"running", agent.find_running()}, {"folder", agent.folder().path()}};
  std::string text = fmt::format("No agent runs for {}", agent.folder().path());
  if (entry["running"]) {
    const agent::AgentStatus status = agent.ask(agent::GetStatus());
    entry.update({{"host", status.host},
                  {"pid", status.pid},
                  {"version", status.version},
                  {"batches", status.batches},
                  {"warm_workers", status.warm_workers}});
    text = fmt::format("The agent for {} is process {} on {}. Active batches: {}. Warm workers: {}",
                       agent.folder().path(), status.pid, status.host, status.batches,
                       status.warm_workers);
  }
  fmt::print("{}\n", as_json ? entry.dump(2, ' ', false, Json::error_handler_t::replace)
                             : printable(text) + ".");
  return 0;
}

int stop_agent() {
  agent::AgentClient agent;
  if (!agent.find_running()) return 0;
  try {
    agent.ask(agent::Stop());
  } catch (const Error&) {
    if (!agent.folder().owner().has_exited()) throw;
  }
  if (!agent.await_end(1min)) fail(ErrorCode::timed_out, "the agent has not ended yet");
  return 0;
}

}  // namespace

void add_function_commands(const CommandLine& fallow) {
  add_deploy(fallow.subcommand("deploy", "Give a function a name, and keep workers warm for it"));
  add_undeploy(fallow.subcommand("undeploy", "Remove a named function"));
  add_listing(fallow.subcommand("functions", "List your named functions"), list_functions);
  (void)fallow.subcommand("serve", "Give your named functions an HTTP endpoint");
}

void add_agent_commands(const CommandLine& fallow) {
  const CommandLine line = fallow.subcommand("agent", "Look at your agent, or stop it");
  add_listing(line.subcommand("status", "Say where it runs, and start none"), show_agent);
  line.subcommand("stop", "End it. Its batches go on with the next command that needs it")
      .action(stop_agent);
}

}  // namespace fallow::cli
