#include "client/tools/run/restart_tracer.hpp"

#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <utility>

#include "client/tools/run/system_calls.hpp"
#include "common/base/procfs.hpp"

namespace fallow::cli {
namespace {

// The kernel's own results for an interrupted call: "if SA_RESTART is set", and "always".
constexpr auto kRestartSys = static_cast<unsigned long long>(-512);
constexpr auto kRestartNoIntr = static_cast<unsigned long long>(-513);

bool seize(pid_t thread) {
  return ptrace(PTRACE_SEIZE, thread, nullptr,
                long{PTRACE_O_TRACEFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC}) == 0;
}

/// That waits for the other end, and a signal has always been able to end the wait.
bool opens_a_pipe(const SystemCall& call) {
  using enum FileAccess::Kind;
  bool is_pipe = false;
  report_accesses(call, [&](const FileAccess& access) {
    struct stat status{};
    is_pipe = (access.kind == read || access.kind == truncate || access.kind == modify ||
               access.kind == append) &&
              stat(access.path.c_str(), &status) == 0 && S_ISFIFO(status.st_mode) &&
              !access.path.starts_with("/dev/std") && !access.path.starts_with("/dev/fd/");
  });
  return is_pipe;
}

void restart_held_call(pid_t thread) {
  user_regs_struct state{};
  if (ptrace(PTRACE_GETREGS, thread, nullptr, &state) != 0 || state.rax != kRestartSys) return;
  const SystemCall call{thread,
                        static_cast<long>(state.orig_rax),
                        {state.rdi, state.rsi, state.rdx, state.r10, state.r8, state.r9}};
  if (!is_watched(call.number) || opens_a_pipe(call)) return;
  state.rax = kRestartNoIntr;
  ptrace(PTRACE_SETREGS, thread, nullptr, &state);
}

}  // namespace

bool RestartTracer::is_allowed() {
  int scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
  // There is no process 0, so any other error is a filter's.
  return scope < 2 && !seize(0) && errno == ESRCH;
}

void RestartTracer::trace(pid_t thread) {
  // One that is not traced yet may start another meanwhile.
  for (bool has_any = seize(thread); std::exchange(has_any, false);) {
    for (const pid_t other : threads_of(thread)) has_any = seize(other) || has_any;
  }
}

void RestartTracer::release(pid_t thread, std::function<void()> then) {
  if (ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr) != 0) return then();
  releasing_.emplace(thread, std::move(then));
}

void RestartTracer::on_wait(pid_t thread, int status) {
  if (WIFSTOPPED(status)) {
    const int event = status >> 16;
    const long signal = event == 0 ? WSTOPSIG(status) : 0;
    if (event == 0) restart_held_call(thread);
    if (event == PTRACE_EVENT_EXEC || releasing_.contains(thread)) {
      ptrace(PTRACE_DETACH, thread, nullptr, signal);
    } else if (event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP) {
      ptrace(PTRACE_LISTEN, thread, nullptr, nullptr);  // It stays stopped until SIGCONT.
    } else {
      ptrace(PTRACE_CONT, thread, nullptr, signal);
    }
  }
  while (const auto waiting = releasing_.extract(thread)) waiting.mapped()();
}

}  // namespace fallow::cli
