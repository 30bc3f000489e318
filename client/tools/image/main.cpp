// `fallow image`. It is a program of its own, so that `fallow` starts without libarchive.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "client/tools/image/commands.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/process.hpp"
#include "common/base/procfs.hpp"

namespace fallow::pack {
namespace {

/// Runs `work` in a child, with a TMPDIR of its own. If a signal comes, no compiler and no file
/// stays.
int tidily(const std::function<int()>& work) {
  const TemporaryFolder temporary;
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = check_system(fork(), "start a process");
  if (child == 0) {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    setenv("TMPDIR", temporary.path().c_str(), 1);
    const int status = work();
    (void)std::fflush(nullptr);
    _exit(status);
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    // One that the child ignores, as under nohup, changes nothing.
    if (const int number = sigwaitinfo(&signals, nullptr); number > 0 && number != SIGCHLD)
      kill(child, number);
  }
  for (const pid_t pid : WIFSIGNALED(status) ? descendants_of(getpid()) : std::vector<pid_t>())
    kill(pid, SIGKILL);
  return shell_status(status);
}

int run(int argc, char** argv) {
  return CommandLine::main(argc, argv, "fallow image",
                           "Make images, which each node specialises for itself.",
                           [](const CommandLine& line) {
                             add_build(line);
                             add_discover(line);
                             add_inspect(line);
                             add_tune(line);
                             add_push_and_pull(line);
                           });
}

}  // namespace
}  // namespace fallow::pack

int main(int argc, char** argv) {
  using namespace fallow;
  setenv("GRPC_VERBOSITY", "NONE", 0);
  (void)std::signal(SIGCHLD, SIG_DFL);
  const std::string_view command = argc > 1 ? argv[1] : "";
  try {
    return command == "build" || command == "discover"
               ? pack::tidily([&] { return pack::run(argc, argv); })
               : pack::run(argc, argv);
  } catch (const Error& error) {
    notice(error.what());
    return exit_status(error);
  }
}
