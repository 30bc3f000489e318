#include "client/tools/cli/coprocess.hpp"

#include <sys/socket.h>

#include <array>
#include <csignal>

#include "common/base/fail.hpp"

namespace fallow {

Command Coprocess::connect(Command command) {
  // Not pipes, on which a child that has gone would send us SIGPIPE.
  std::array<int, 2> ends{};
  check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket");
  ours_.reset(ends[0]);
  theirs_.reset(ends[1]);
  command.fds.resize(std::max<std::size_t>(command.fds.size(), 2));
  command.fds[0] = command.fds[1] = theirs_.get();
  return command;
}

Coprocess::~Coprocess() {
  hang_up();
  if (wait(Clock::now() + 10s)) return;
  child_.signal(SIGTERM);
  wait(Clock::now() + 10s);
}

void Coprocess::hang_up() const { shutdown(ours_.get(), SHUT_WR); }

bool Coprocess::say(std::string_view text, Duration timeout) {
  while (!text.empty()) {
    pollfd room{ours_.get(), POLLOUT, 0};
    if (!poll_until({&room, 1}, Clock::now() + timeout)) return false;
    const ssize_t sent = send(ours_.get(), text.data(), text.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) return false;
    text.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
  }
  return true;
}

std::optional<std::string> Coprocess::hear(std::string_view mark, Time deadline) {
  for (;;) {
    for (std::size_t end = 0; (end = heard_.find('\n')) != std::string::npos;) {
      const std::string line = heard_.substr(0, end);
      heard_.erase(0, end + 1);
      if (line.starts_with(mark)) return line.substr(mark.size());
    }
    std::array<char, 16384> piece{};
    if (Clock::now() > deadline || !wait_readable(ours_.get(), deadline)) return {};
    const ssize_t count = recv(ours_.get(), piece.data(), piece.size(), MSG_DONTWAIT);
    if (count <= 0) return {};
    heard_.append(piece.data(), static_cast<std::size_t>(count));
  }
}

}  // namespace fallow
