#include "client/agent/agent_start.hpp"

#include <unistd.h>

#include "client/agent/state_folder.hpp"
#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

/// NFS may take a minute to show a new file.
constexpr Duration kStartedWithin = 90s;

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

/// An agent that a line started would run on cores that are only lent, and keep the line from
/// ending.
bool has_asked_fallow_run() {
  const auto line = environment_variable("FALLOW_CHECKPOINT_DIR");
  if (!line) return false;
  const StateFolder folder;
  const Owner before = folder.owner();
  const std::string wish = *line + kWishForAgent;
  if (!create_file(wish, 0, 0600)) return false;
  for (const Time began = Clock::now(); Clock::now() < began + kStartedWithin;) {
    std::this_thread::sleep_for(20ms);
    const Owner now = folder.owner();
    if (!now.has_exited() &&
        (now.generation != before.generation || now.heartbeat != before.heartbeat)) {
      unlink(wish.c_str());
      return true;
    }
    // The variable may have been set by hand, to try a tool out.
    if (Clock::now() > began + 2s && unlink(wish.c_str()) == 0) return false;
  }
  fail(ErrorCode::unreachable,
       "no agent has started for {}. A line of `fallow run` must have its command's FALLOW_STATE, "
       "on a file system that its node has",
       quote(folder.path()));
}

}  // namespace

void start_agent() {
  if (has_asked_fallow_run()) return;
  Command command{{sibling_program("fallow-agent"), "start"}};
  if (logout_kills_processes()) {
    const std::vector<std::string> words = way_out_of_session();
    command.arguments.insert(command.arguments.begin(), words.begin(), words.end());
  }
  output_of(command, 10min);  // It may have a large journal to copy.
}

}  // namespace fallow::agent
