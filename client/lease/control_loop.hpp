#pragma once

#include <optional>

#include "common/base/thread_loop.hpp"
#include "common/base/thread_pool.hpp"

namespace fallow::client {

/// The thread that drives all of a Client's leases, and those to which it gives what may block.
class ControlLoop : NonMovable {
 public:
  EventLoop& loop() { return thread_.loop(); }
  /// For dialling, fencing and requests that wait for their answer.
  ThreadPool& pool() { return pool_; }

  /// Runs `write` on the thread for output, since a pager that is not reading must not keep a lease
  /// from noticing timeouts and deaths. It must not throw. Call this on the loop's thread.
  void print(Task write) {
    if (!output_) output_.emplace("fallow-output");
    output_->post(std::move(write));
  }
  /// Runs `done` on either thread, after all that was given to `print`.
  void after_output(Task done) { output_ ? output_->post(std::move(done)) : done(); }

 private:
  static constexpr std::size_t kPoolThreads = 16;

  ThreadLoop thread_{"fallow-control"};
  ThreadPool pool_{"fallow-pool", thread_.loop(), kPoolThreads};
  std::optional<ThreadLoop> output_;
};

}  // namespace fallow::client
