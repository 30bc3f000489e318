#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "common/base/fd.hpp"
#include "common/base/handle.hpp"

namespace fallow::client {

class Dispatcher;

/// A client's background thread. It serves the channels that have calls out and no waiter, and
/// sleeps when there are none.
///
/// Callers leave no fence and make no system call for its sake. Instead it looks again every
/// millisecond for a short while after any of them has left work behind.
class ProgressThread : NonMovable {
 public:
  /// What one look at the channels found.
  struct Round {
    std::vector<pollfd> fds;  ///< Readable when an attended channel needs a look.
    bool must_poll = false;   ///< Some attended channel has no descriptor.
    bool progressed = false;
    bool has_passed_over = false;  ///< Some channel was left to its caller, who may not be back.
    bool has_sleeper = false;      ///< Some caller is asleep until we find its reply.
  };

  ProgressThread();
  ~ProgressThread();

  void add(Dispatcher& dispatcher);
  void remove(Dispatcher& dispatcher);

  /// Work has been left behind, and a look within a millisecond or two will do.
  void request_poll() {
    if (!is_poll_requested_.load(std::memory_order_relaxed)) request_poll_slowly();
  }
  /// Somebody is about to sleep on it.
  void wake() {
    request_poll();
    bell_.raise();
  }

 private:
  void request_poll_slowly();
  void run();

  std::mutex mutex_;
  std::vector<Dispatcher*> dispatchers_;
  EventFd bell_;
  std::atomic<bool> is_poll_requested_{false};
  std::atomic<bool> asleep_{false};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace fallow::client
