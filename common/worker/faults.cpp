#include "common/worker/faults.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csetjmp>
#include <csignal>

#include "common/base/units.hpp"
#include "common/worker/backtrace.hpp"

namespace fallow::worker {
namespace {

/// A lock that the crash has left held must not keep the worker alive.
constexpr unsigned kReportWithinSeconds = 15;

std::atomic<wire::WorkerPage*> own_page{nullptr};
std::atomic<std::uintptr_t> guard_start{0};
std::atomic<std::size_t> guard_size{0};
pid_t own_pid = 0;
std::uintptr_t main_stack_top = 0;
std::array<struct sigaction, NSIG> earlier_handlers{};

// Of the first thread to crash.
std::atomic<long> reporter{0};
std::atomic<int> reported_signal{0};
std::atomic<sigjmp_buf*> way_out{nullptr};

/// A fault in `step` only ends the step.
void attempt(const auto& step) {
  sigjmp_buf here;
  way_out = &here;
  if (sigsetjmp(here, 1) == 0) step();  // NOLINT(cert-err52-cpp)
  way_out = nullptr;
}

void give_up_reporting(int /*alarm*/) {
  (void)std::signal(reported_signal, SIG_DFL);
  kill(getpid(), reported_signal);
}

void report_fault(int number, const siginfo_t& fault, ucontext_t& context) {
  const bool is_of_access =
      (number == SIGSEGV || number == SIGBUS) && fault.si_code > 0 && fault.si_code != SI_KERNEL;
  const auto address = reinterpret_cast<std::uintptr_t>(fault.si_addr);
  // A child that a function has forked shares the page.
  if (wire::WorkerPage& page = *own_page; getpid() == own_pid) {
    if (errno == ENOMEM) page.was_refused_memory = 1;
    page.fault_address = address;
    page.has_fault_address = is_of_access ? 1 : 0;
    page.fault_signal = static_cast<std::uint8_t>(number);
  }
  reported_signal = number;
  (void)std::signal(SIGALRM, give_up_reporting);
  alarm(kReportWithinSeconds);

  static Backtrace trace;
  const mcontext_t registers = context.uc_mcontext;
  attempt([&] { unwind(trace, &context); });
  context.uc_mcontext = registers;
  if (is_of_access && address - guard_start < guard_size) {
    tell_user("the function wrote past the end of its output: give the call a larger buffer\n");
  } else if (is_of_access && reporter == own_pid && trace.size > 0 && address < main_stack_top &&
             address + 4 * kKiB > trace.stack_pointer) {
    tell_user(
        "the stack overflowed: look for endless recursion or a large local array, or raise "
        "`ulimit -s` at the caller\n");
  }
  attempt([] { print_backtrace(trace); });
  alarm(0);
}

void on_fatal_signal(int number, siginfo_t* fault, void* context) {
  const long thread = syscall(SYS_gettid);
  if (long first = 0; reporter.compare_exchange_strong(first, thread)) {
    report_fault(number, *fault, *static_cast<ucontext_t*>(context));
  } else if (first != thread) {
    // The threads of a parallel loop crash together, and the first ends the process.
    for (unsigned left = kReportWithinSeconds; left > 0;) left = sleep(left);
  } else if (sigjmp_buf* back = way_out) {
    siglongjmp(*back, 1);  // NOLINT(cert-err52-cpp)
  }
  const struct sigaction& next = earlier_handlers[static_cast<std::size_t>(number)];
  sigaction(number, &next, nullptr);
  // A fault comes again by itself, and the next handler then has its address.
  if (fault->si_code > 0 && next.sa_handler != SIG_DFL) return;
  // It is delivered as we return, so that a core file shows the crash and not this handler.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, number);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  (void)raise(number);
}

}  // namespace

void watch_for_faults(wire::WorkerPage& page) {
  own_page = &page;
  own_pid = getpid();
  main_stack_top = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  // For when the stack has overflowed.
  static std::array<std::byte, 128 * kKiB> handlers_stack;
  const stack_t stack{
      .ss_sp = handlers_stack.data(), .ss_flags = 0, .ss_size = handlers_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_sigaction = on_fatal_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
    struct sigaction before{};
    sigaction(number, &action, &before);
    if (before.sa_sigaction != on_fatal_signal)
      earlier_handlers[static_cast<std::size_t>(number)] = before;
  }
}

void set_output_guard(ByteView guard) {
  guard_start = reinterpret_cast<std::uintptr_t>(guard.data());
  guard_size = guard.size();
}

}  // namespace fallow::worker
