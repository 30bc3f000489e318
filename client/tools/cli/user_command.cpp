#include "client/tools/cli/user_command.hpp"

#include "common/base/fail.hpp"

namespace fallow::cli {
namespace {

/// As shells report it.
constexpr int kCannotRun = 127;

int supervise(Child& command, const sigset_t& signals) {
  for (;;) {
    if (const auto status = command.wait(Clock::now())) return shell_status(*status);
    siginfo_t info{};
    const int number = sigwaitinfo(&signals, &info);
    // The terminal has told the command itself.
    if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) command.signal(number);
  }
}

}  // namespace

void require_command(const std::vector<std::string>& command, const char* subcommand) {
  if (!command.empty()) return;
  fail(ErrorCode::invalid_argument, "give a command after --, as in `fallow {} -- ./my-program`",
       subcommand);
}

int run_user_command(const std::vector<std::string>& command, const Environment& variables) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
    sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  Command guest{command};
  std::erase_if(guest.environment,
                [](const std::string& entry) { return entry.starts_with("FALLOW_KEY"); });
  for (const std::string& entry : variables) set_variable(guest.environment, entry);
  try {
    Child child(guest);
    return supervise(child, signals);
  } catch (const Error& error) {
    notice(error.what());
    return kCannotRun;
  }
}

}  // namespace fallow::cli
