#include "common/worker/faults.hpp"

#include <unistd.h>

#include <cerrno>
#include <csignal>

namespace fallow::worker {
namespace {

std::atomic<wire::WorkerPage*> own_page{nullptr};
std::atomic<std::uintptr_t> guard_start{0};
std::atomic<std::size_t> guard_size{0};

/// The handler is one-shot, so the signal then ends the worker.
void explain_fault(int number, siginfo_t* fault, void* /*context*/) {
  constexpr std::string_view kOverrun =
      "the function wrote past the end of its output: give the call a larger buffer\n";
  if (errno == ENOMEM) own_page.load()->was_refused_memory = 1;
  if (number == SIGSEGV &&
      reinterpret_cast<std::uintptr_t>(fault->si_addr) - guard_start < guard_size) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kOverrun.data(), kOverrun.size());
  }
  (void)raise(number);
}

}  // namespace

void watch_for_faults(wire::WorkerPage& page) {
  own_page = &page;
  struct sigaction action{};
  action.sa_sigaction = explain_fault;
  action.sa_flags = static_cast<int>(SA_SIGINFO | SA_RESETHAND);
  for (const int number : {SIGSEGV, SIGABRT}) sigaction(number, &action, nullptr);
}

void set_output_guard(ByteView guard) {
  guard_start = reinterpret_cast<std::uintptr_t>(guard.data());
  guard_size = guard.size();
}

}  // namespace fallow::worker
