#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/fd.hpp"
#include "common/base/handle.hpp"

namespace fallow {

using Task = std::function<void()>;

/// How other threads reach an EventLoop. It may outlive the loop, and then drops what it is given.
class Mailbox {
 public:
  void post(Task task);
  /// Drops what has been posted, and whatever is posted later.
  void close();

 private:
  friend class EventLoop;

  std::mutex mutex_;
  std::vector<Task> tasks_;
  bool open_ = true;
  EventFd bell_;
};

/// Keeps a timer or a watch in force until it is destroyed or replaced.
class Subscription {
 public:
  Subscription() = default;
  explicit Subscription(Task cancel) : cancel_(std::move(cancel)) {}
  Subscription(Subscription&& other) noexcept : cancel_(std::exchange(other.cancel_, {})) {}
  Subscription& operator=(Subscription other) noexcept {
    std::swap(cancel_, other.cancel_);
    return *this;
  }
  ~Subscription() {
    if (cancel_) cancel_();
  }

  explicit operator bool() const { return static_cast<bool>(cancel_); }

 private:
  Task cancel_;
};

/// Runs timers, descriptor watches and posted tasks on one thread, so that what they share needs
/// no lock. Only the mailbox may be used from other threads.
class EventLoop : NonMovable {
 public:
  EventLoop();
  ~EventLoop();

  /// Returns after `stop`, and may then be run again.
  void run();
  void stop() { running_ = false; }

  [[nodiscard]] Subscription at(Time when, Task task);
  [[nodiscard]] Subscription after(Duration delay, Task task) {
    return at(Clock::now() + delay, std::move(task));
  }
  /// Runs `task` for as long as `fd` is readable or hung up. End the watch before closing `fd`.
  [[nodiscard]] Subscription watch(int fd, Task task);

  void post(Task task) { mailbox_->post(std::move(task)); }
  [[nodiscard]] const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }

 private:
  void run_posted();
  void run_due_timers();

  Fd epoll_;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::map<std::pair<Time, std::uint64_t>, Task> timers_;
  std::map<std::uint64_t, Task> watches_;
  std::uint64_t last_id_ = 0;
  bool running_ = true;
  Subscription mail_watch_;
};

}  // namespace fallow
