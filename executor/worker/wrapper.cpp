#include "executor/worker/wrapper.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::executor {
namespace {

constexpr const char* kRestartedVariable = "FALLOW_WRAPPED";

}  // namespace

void run_under(const std::string& wrapper, const std::vector<std::string>& command) {
  std::vector<std::string> words{"sh", "-c", "exec " + wrapper + " \"$@\"", "wrapper"};
  append(words, command);
  execv("/bin/sh", c_array(words).data());
  fail(ErrorCode::bad_code, "its wrapper needs /bin/sh, on the node and in any sandbox: {}",
       errno_text());
}

void restart_under(const std::string& wrapper) {
  // Not argv: in a sandbox the command begins with the dynamic loader.
  const Fd file(check_system(open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC), "read our command"));
  std::vector<std::string> command =
      split(read_all(file.get(), limits::kMessage, "our command"), '\0');
  command.pop_back();
  setenv(kRestartedVariable, "1", 1);
  run_under(wrapper, command);
}

bool take_was_restarted() {
  const bool is_set = environment_variable(kRestartedVariable).has_value();
  unsetenv(kRestartedVariable);
  return is_set;
}

}  // namespace fallow::executor
