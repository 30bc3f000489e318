#include "client/agent/agent_start.hpp"

#include <unistd.h>

#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

bool says_yes(const std::vector<std::string>& words, std::string_view yes) {
  try {
    return trim(output_of({words}, 2s)) == yes;
  } catch (const Error&) {
    return false;  // The machine has no systemd.
  }
}

bool logout_kills_processes() {
  return environment_variable("XDG_SESSION_ID") &&
         says_yes({"busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1",
                   "org.freedesktop.login1.Manager", "KillUserProcesses"},
                  "b true");
}

/// The words that run a program outside the login session, if they work here.
std::vector<std::string> way_out_of_session() {
  std::vector<std::string> words{"systemd-run", "--user", "--scope", "--quiet", "--collect"};
  std::vector<std::string> trial = words;
  trial.emplace_back("true");
  const bool works = says_yes(trial, "");
  if (!works || !says_yes({"loginctl", "show-user", std::to_string(geteuid()), "--value",
                           "--property=Linger"},
                          "yes")) {
    notice(fmt::format(
        "this machine ends your processes when you log out, and detached work then stands still "
        "until your next command. To keep it going, run `loginctl enable-linger`{}",
        works ? "" : ", log in again, and run `fallow agent stop`"));
  }
  return works ? words : std::vector<std::string>();
}

}  // namespace

void start_agent() {
  Command command{{sibling_program("fallow-agent"), "start"}};
  // A line of `fallow run` lasts until all that it has started has ended.
  if (environment_variable("FALLOW_CHECKPOINT_DIR")) {
    command.arguments.emplace_back("--briefly");
  } else if (logout_kills_processes()) {
    const std::vector<std::string> words = way_out_of_session();
    command.arguments.insert(command.arguments.begin(), words.begin(), words.end());
  }
  output_of(command, 10min);  // It may have a large journal to copy.
}

}  // namespace fallow::agent
