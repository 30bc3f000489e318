#include "client/tools/cli/interrupts.hpp"

#include <poll.h>

#include <atomic>
#include <climits>
#include <csignal>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"

namespace fallow::cli {
namespace {

std::atomic<int> caught_signal{0};

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int number) { caught_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction old{};
    sigaction(number, nullptr, &old);
    if (old.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);
  }
}

void check_interrupt() {
  if (caught_signal != 0) fail(ErrorCode::cancelled, "interrupted");
}

void die_if_interrupted() {
  if (caught_signal != 0) (void)std::raise(caught_signal);
}

void print_until_interrupted(int fd, std::string_view text, std::string_view what) {
  while (!text.empty()) {
    check_interrupt();
    if (pollfd room{fd, POLLOUT, 0}; poll(&room, 1, 50) <= 0) continue;
    const std::string_view piece = text.substr(0, PIPE_BUF);
    write_all(fd, piece, what);
    text.remove_prefix(piece.size());
  }
}

}  // namespace fallow::cli
