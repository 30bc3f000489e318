// What Slurm's prolog, its epilog and the SPANK plugin run. It starts in a millisecond: it has no
// gRPC and no config.
#include <fcntl.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "common/base/process.hpp"
#include "common/base/procfs.hpp"
#include "common/base/text.hpp"
#include "common/cli/command_line.hpp"
#include "common/net/host_list.hpp"
#include "common/net/packet_socket.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/limits.hpp"
#include "executor/process/launcher_messages.hpp"
#include "executor/sandbox/cgroups.hpp"
#include "executor/slurm/hook_messages.hpp"

namespace fallow::executor::hook {
namespace {

/// An executor that is silent for this long is taken to be hung.
constexpr Duration kHungAfter = 1s;
constexpr Duration kKillWithin = 1s;

std::optional<DiscoveryFile> read_discovery_file(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno == ENOENT) return {};
  check_system(file.get(), "open " + quote(path));
  return std::get<DiscoveryFile>(
      wire::decode<DiscoveryFileFile>(read_all(file.get(), 64 * kKiB, path)));
}

bool has_launcher(const DiscoveryFile& plate) {
  const auto status = process_status(plate.launcher);
  return status && status->start_time == plate.launcher_start_time;
}

std::vector<pid_t> workers_of(const DiscoveryFile& plate) {
  if (!plate.cgroup.empty()) return Cgroups::processes_below(plate.cgroup);
  return has_launcher(plate) ? descendants_of(plate.launcher) : std::vector<pid_t>();
}

/// Only the executor could tell which workers are in the job's way, so all of them go.
void kill_workers(const DiscoveryFile& plate) {
  if (has_launcher(plate)) kill(plate.launcher, launch::kEvictSignal);
  for (const Time deadline = Clock::now() + kKillWithin;; std::this_thread::sleep_for(2ms)) {
    const std::vector<pid_t> workers = workers_of(plate);
    if (workers.empty()) return;
    if (plate.cgroup.empty()) {
      for (const pid_t pid : workers) kill(pid, SIGKILL);
    } else {
      Cgroups::kill_below(plate.cgroup);
    }
    if (Clock::now() > deadline)
      fail(ErrorCode::timed_out, "process {} will not die", workers.front());
  }
}

std::string from_slurm(const char* name) {
  if (auto value = environment_variable(name)) return *value;
  fail(ErrorCode::invalid_argument, "{} is not set: this command is for slurmd to run", name);
}

node::JobId current_job() {
  if (const auto job = to_number<node::JobId>(from_slurm("SLURM_JOB_ID"))) return *job;
  fail(ErrorCode::invalid_argument, "SLURM_JOB_ID is not a job's id");
}

/// The message waits for an executor that is hung, which so hears of the job if it wakes.
PacketSocket tell_executor(const std::string& folder, const Call& call) {
  PacketSocket socket = PacketSocket::connect(socket_path(folder, from_slurm("SLURMD_NODENAME")));
  (void)socket.try_send(wire::encode(call));
  return socket;
}

void await_clearance(PacketSocket executor) {
  auto packet = executor.receive(Clock::now() + kHungAfter);
  if (packet) {
    const auto answer = wire::decode<Answer>(packet->data);
    if (const auto* clearing = std::get_if<Clearing>(&answer))
      packet = executor.receive(Clock::now() + clearing->at_most + kHungAfter);
  }
  if (!packet) fail(ErrorCode::unreachable, "it does not answer");
}

int take_back(const std::string& folder, const std::function<Call()>& describe_job) {
  const auto plate =
      read_discovery_file(discovery_file_path(folder, from_slurm("SLURMD_NODENAME")));
  if (!plate) return 0;
  try {
    await_clearance(tell_executor(folder, describe_job()));
  } catch (const Error& error) {
    kill_workers(*plate);
    notice(fmt::format("killed every worker, as the executor is of no help: {}", error.what()));
  }
  return 0;
}

int prolog(const std::string& folder) {
  return take_back(folder, [] { return Prolog{current_job()}; });
}

struct StepOptions {
  std::string cores;
  std::string memory = "0";
  std::string user = "0";
};

Step describe_step(const StepOptions& options) {
  const auto user = to_number<UserId>(options.user);
  const auto memory = to_number<std::uint32_t>(options.memory);
  if (!user || !memory) fail(ErrorCode::invalid_argument, "--uid and --memory take numbers");
  // Slurm formats the list in a buffer of 1024 bytes, and does not say when that was too few.
  constexpr std::size_t kBuffer = 1024;
  std::string_view list = options.cores;
  Step step{.job = current_job(),
            .user = *user,
            .memory = *memory * kMiB,
            .may_have_more = list.size() + 2 >= kBuffer};
  if (step.may_have_more) list = list.substr(0, list.rfind(','));
  const auto add = [&](unsigned core, std::size_t /*digits*/) { step.cores.push_back(core); };
  if (!each_number(list, limits::kCoresPerNode, add) || step.cores.empty())
    fail(ErrorCode::invalid_argument, "{} is no list of cores", quote(list));
  return step;
}

int epilog(const std::string& folder) {
  if (read_discovery_file(discovery_file_path(folder, from_slurm("SLURMD_NODENAME"))))
    tell_executor(folder, Epilog{current_job()});
  return 0;
}

int list_workers(const std::string& folder) {
  if (!std::filesystem::exists(folder)) return 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() != kDiscoveryFileEnding) continue;
    for (const pid_t pid : workers_of(read_discovery_file(entry.path()).value_or(DiscoveryFile())))
      fmt::print("{}\n", pid);
  }
  return 0;
}

void add_command(const CommandLine& line, const std::function<int(const std::string&)>& command) {
  const auto folder = std::make_shared<std::string>(kDefaultFolder);
  line.option("--folder", "FOLDER", *folder,
              fmt::format("The executor's slurm.hook_folder (default: {})", kDefaultFolder));
  line.action([=] { return command(std::filesystem::absolute(*folder)); });
}

void add_step_command(const CommandLine& line) {
  const auto options = std::make_shared<StepOptions>();
  line.option("--cores", "LIST", options->cores, "The job's cores, as Slurm numbers them");
  line.option("--memory", "MIB", options->memory, "The job's memory on this node");
  line.option("--uid", "UID", options->user, "The job's user");
  add_command(line, [=](const std::string& folder) {
    return take_back(folder, [&] { return describe_step(*options); });
  });
}

}  // namespace
}  // namespace fallow::executor::hook

int main(int argc, char** argv) {
  using namespace fallow::executor::hook;
  (void)std::signal(SIGPIPE, SIG_IGN);
  const int status = fallow::CommandLine::main(
      argc, argv, "fallow-hook", "Tells this node's executor of Slurm's jobs.",
      [](const fallow::CommandLine& line) {
        add_command(line.subcommand("prolog", "Return when no worker runs on the job's cores"),
                    prolog);
        add_step_command(
            line.subcommand("step", "As prolog, for the SPANK plugin, which knows the cores"));
        add_command(line.subcommand("epilog", "Let the job's cores be lent again"), epilog);
        add_command(
            line.subcommand("workers", "Print the id of every worker, and of what they started"),
            list_workers);
      });
  // Slurm drains a node whose hook fails.
  const std::string_view command = argc > 1 ? argv[1] : "";
  return command == "prolog" || command == "step" || command == "epilog" ? 0 : status;
}
