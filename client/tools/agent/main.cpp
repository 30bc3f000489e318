#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "client/tools/agent/serve_command.hpp"
#include "client/tools/agent/server.hpp"

namespace fallow::agent {
namespace {

constexpr Bytes kLongestLog = 16 * kMiB;

/// It serves all of the user's commands, so it must not be as the first of them happened to be.
void leave_starters_surroundings(const StateFolder& folder) {
  setenv("FALLOW_STATE", std::filesystem::path(folder.path()).parent_path().c_str(), 1);
  for (const char* name : {"SBATCH_ACCOUNT", "SLURM_JOB_ACCOUNT"}) unsetenv(name);
  check_system(chdir("/"), "change directory");
  for (const auto resource : {RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NOFILE}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  cpu_set_t all;
  std::memset(&all, 0xFF, sizeof all);
  sched_setaffinity(0, sizeof all, &all);
  for (const int number : {SIGHUP, SIGPIPE, SIGXFSZ}) (void)std::signal(number, SIG_IGN);
  (void)std::signal(SIGCHLD, SIG_DFL);
}

void log_to(const std::string& path) {
  if (std::error_code absent; std::filesystem::file_size(path, absent) > kLongestLog && !absent)
    std::filesystem::rename(path, path + ".old", absent);
  const Fd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  const Fd log = create_file(path, O_APPEND);
  dup2(nothing.get(), STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2((log ? log : nothing).get(), stream);
}

int start() {
  close_from(3);
  Pipe ready = make_pipe();
  if (check_system(fork(), "start the agent") > 0) {
    ready.write.reset();
    return read_all(ready.read.get(), 1, "the agent").empty() ? 1 : 0;
  }
  setsid();
  const StateFolder folder;
  leave_starters_surroundings(folder);
  Owner self = Owner::this_process();
  const Listeners listeners(self);
  const std::unique_ptr<Ownership> ownership = Ownership::claim(folder, self);
  const auto tell_starter = [&] {
    std::ignore = write(ready.write.get(), "1", 1);
    ready.write.reset();
  };
  if (!ownership) {
    tell_starter();
    return 0;
  }
  // Its threads never end, so neither does it.
  std::optional<Server> server;
  try {
    server.emplace(folder, *ownership);
    log_to(folder.path() + "/log");
    tell_starter();
    server->run(listeners);
  } catch (const std::exception& error) {
    (void)std::fputs(fmt::format("your agent cannot run: {}\n", error.what()).c_str(), stderr);
    if (server) _exit(1);  // A thread may be writing the journal.
    ownership->release_and_exit(1);
  }
  ownership->release_and_exit(0);
}

}  // namespace
}  // namespace fallow::agent

int main(int argc, char** argv) {
  using fallow::CommandLine;
  setenv("GRPC_VERBOSITY", "NONE", 0);  // We report gRPC's failures in our own words.
  umask(077);
  if (argc > 1 && std::string_view(argv[1]) == "serve")
    return CommandLine::main(argc - 1, argv + 1, "fallow serve",
                             "Give your named functions an HTTP endpoint.",
                             fallow::agent::add_serve);
  return CommandLine::main(
      argc, argv, "fallow-agent",
      "Keep one user's detached batches, named functions and state. Commands start it as needed.",
      [](const CommandLine& program) {
        program.subcommand("start", "Start it, unless one runs").action(fallow::agent::start);
        fallow::agent::add_serve(program.subcommand("serve", "What `fallow serve` runs"));
      });
}
