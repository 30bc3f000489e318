#include "client/tools/cli/error_relay.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "common/base/fail.hpp"
#include "common/base/process.hpp"

namespace fallow::cli {

ErrorRelay::ErrorRelay() {
  std::array<int, 2> ends{};
  check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket");
  ours_.reset(ends[0]);
  theirs_.reset(ends[1]);
  thread_ = start_thread("errors", [this] {
    std::array<char, 4096> piece{};
    for (ssize_t count = 0; (count = read(ours_.get(), piece.data(), piece.size())) > 0;)
      (void)std::fwrite(piece.data(), 1, static_cast<std::size_t>(count), stderr);
  });
}

ErrorRelay::~ErrorRelay() {
  // What has been written is still read. A master connection of ssh's may never close its end.
  shutdown(ours_.get(), SHUT_RD);
  thread_.join();
}

}  // namespace fallow::cli
