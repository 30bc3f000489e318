#pragma once

#include <optional>

#include "common/base/fail.hpp"
#include "common/base/thread_loop.hpp"

namespace fallow::client {

/// Writes from a thread of its own: a pager that is not reading must not keep a lease from noticing
/// timeouts and deaths. One thread gives it work. The destructor waits for the rest.
class Console : NonMovable {
 public:
  /// Runs after all that was posted before. It must not throw.
  void post(Task write) {
    if (!thread_) thread_.emplace("fallow-output");
    thread_->post(std::move(write));
  }
  void notice(const std::string& message) {
    post([message] { fallow::notice(message); });
  }

 private:
  std::optional<ThreadLoop> thread_;
};

}  // namespace fallow::client
