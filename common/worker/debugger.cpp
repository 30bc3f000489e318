#include "common/worker/debugger.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"

namespace fallow::worker {
namespace {

std::atomic<bool> was_continued{false};

bool is_traced() {
  std::ifstream status("/proc/self/status");
  int tracer = 0;
  for (std::string word; status >> word;) {
    if (word == "TracerPid:" && status >> tracer) break;
  }
  return tracer != 0;
}

}  // namespace

void await_debugger() {
  // Yama would otherwise admit only an ancestor. Other users stay out as ever.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  struct sigaction action{};
  action.sa_handler = [](int /*number*/) { was_continued = true; };
  struct sigaction before{};
  sigaction(SIGCONT, &action, &before);
  notice(fmt::format(
      "waiting for a debugger. On this node, run `gdb -p {0}`, or `kill -CONT {0}` to go on",
      getpid()));
  while (!was_continued && !is_traced()) std::this_thread::sleep_for(20ms);
  sigaction(SIGCONT, &before, nullptr);
}

std::string path_for_tools(int descriptor) {
  // In a namespace, getpid() may not be the number that /proc has.
  std::error_code error;
  const std::string self = std::filesystem::read_symlink("/proc/self", error);
  return fmt::format("/proc/{}/fd/{}", error ? "self" : self, descriptor);
}

}  // namespace fallow::worker
