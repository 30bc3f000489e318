#pragma once

#include "common/base/event_loop.hpp"
#include "common/base/process.hpp"

namespace fallow {

/// An EventLoop on a thread of its own, for work that may block.
class ThreadLoop : NonMovable {
 public:
  explicit ThreadLoop(const char* name) : thread_(start_thread(name, [this] { loop_.run(); })) {}
  ~ThreadLoop() { stop(); }

  /// The task must not throw.
  void post(Task task) { loop_.post(std::move(task)); }

  /// Only for its own tasks.
  EventLoop& loop() { return loop_; }

  /// Runs what has been posted, and drops whatever is posted later.
  void stop() {
    if (!thread_.joinable()) return;
    loop_.post([this] { loop_.stop(); });
    thread_.join();
    loop_.mailbox()->close();
  }

 private:
  EventLoop loop_;
  std::thread thread_;
};

}  // namespace fallow
