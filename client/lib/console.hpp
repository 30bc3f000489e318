#pragma once

#include <atomic>
#include <optional>

#include "common/base/thread_loop.hpp"

namespace fallow::client {

/// Standard error, written from a thread of its own: a pager that is not reading must not keep a
/// lease from noticing timeouts and deaths. One thread prints. The destructor waits for the rest.
class Console : Pinned {
 public:
  ~Console();

  /// Drops the text if too much is waiting, and says so later.
  void print(std::string text);
  void notice(const std::string& message) { print("fallow: " + message + "\n"); }

 private:
  void confess();

  std::atomic<std::size_t> waiting_{0};
  std::size_t dropped_ = 0;
  std::optional<ThreadLoop> thread_;
};

}  // namespace fallow::client
