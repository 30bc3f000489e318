#include "common/runtime/role.hpp"

#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "common/base/affinity.hpp"
#include "common/base/process.hpp"

namespace fallow::runtime {

void stay_with_parent() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Else a function's daemonised child would reach the launcher, and be killed as a stray.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void assume_role(const wire::Role& role) {
  pin_to(role.cpus);
  clearenv();
  for (const std::string& entry : role.environment) {
    const std::string name(variable_name(entry));
    if (name.size() < entry.size()) setenv(name.c_str(), &entry[name.size() + 1], 1);
  }
  umask(role.umask);
  if (chdir(role.directory.c_str()) != 0) {
    // The node shares no file system with the caller.
    check_system(chdir("/tmp"), "enter /tmp");
    setenv("PWD", "/tmp", 1);
  }
  if (!role.fresh_start) return;
  execl("/proc/self/exe", program_invocation_name, nullptr);
  fail_errno("restart the worker in the caller's environment");
}

}  // namespace fallow::runtime
