#pragma once

#include <sys/types.h>

#include <functional>
#include <map>

namespace fallow::cli {

/// A signal interrupts a system call that seccomp is holding. If its handler lacks SA_RESTART, as
/// dash's for SIGCHLD does, `stat` would fail with EINTR and a file would seem absent. This traces
/// such a process until it calls exec, and has the kernel start the call again.
class RestartTracer {
 public:
  /// Whether this machine lets a process trace its children.
  static bool is_allowed();

  /// With all threads of its process, and those that they start.
  static void trace(pid_t thread);
  /// Lets another tracer have it, such as a debugger or LeakSanitizer. Calls `then` once it can.
  void release(pid_t thread, std::function<void()> then);
  void on_wait(pid_t thread, int status);

 private:
  std::multimap<pid_t, std::function<void()>> releasing_;
};

}  // namespace fallow::cli
