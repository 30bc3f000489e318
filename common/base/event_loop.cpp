#include "common/base/event_loop.hpp"

#include <sys/epoll.h>

#include <array>

#include "common/base/fail.hpp"

namespace fallow {

void Mailbox::post(Task task) {
  const std::lock_guard lock(mutex_);
  if (!open_) return;
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) bell_.raise();
}

void Mailbox::close() {
  std::vector<Task> dropped;  // Destroyed after the lock: their captures may post.
  const std::lock_guard lock(mutex_);
  open_ = false;
  dropped.swap(tasks_);
}

EventLoop::EventLoop()
    : epoll_(check_system(epoll_create1(EPOLL_CLOEXEC), "make an epoll set")),
      mail_watch_(watch(mailbox_->bell_.get(), [this] { run_posted(); })) {}

EventLoop::~EventLoop() { mailbox_->close(); }

void EventLoop::run() {
  for (running_ = true; running_;) {
    const Duration wait = timers_.empty() ? 1h : time_until(timers_.begin()->first.first);
    std::array<epoll_event, 64> events{};
    const int ready = epoll_wait(epoll_.get(), events.data(), events.size(),
                                 static_cast<int>(to_milliseconds(std::min<Duration>(wait, 1h))));
    if (ready < 0 && errno != EINTR) fail_errno("wait for events");
    for (int i = 0; i < ready; ++i) {
      const std::uint64_t id =
          events[static_cast<std::size_t>(i)].data.u64;  // Copied, because the struct is packed.
      const auto found = watches_.find(id);
      if (found == watches_.end()) continue;
      const Task task = found->second;  // It may end its own watch.
      task();
    }
    run_due_timers();
  }
}

Subscription EventLoop::at(Time when, Task task) {
  const std::pair key(when, ++last_id_);
  timers_.emplace(key, std::move(task));
  return Subscription([this, key] { timers_.erase(key); });
}

Subscription EventLoop::watch(int fd, Task task) {
  const std::uint64_t id = ++last_id_;
  epoll_event event{.events = EPOLLIN, .data = {.u64 = id}};
  check_system(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
  watches_.emplace(id, std::move(task));
  return Subscription([this, fd, id] {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
    watches_.erase(id);
  });
}

void EventLoop::run_posted() {
  std::vector<Task> tasks;
  {
    const std::lock_guard lock(mailbox_->mutex_);
    mailbox_->bell_.clear();
    tasks.swap(mailbox_->tasks_);
  }
  for (const Task& task : tasks) task();
}

void EventLoop::run_due_timers() {
  const Time now = Clock::now();
  while (!timers_.empty() && timers_.begin()->first.first <= now) {
    timers_.extract(timers_.begin()).mapped()();
  }
}

}  // namespace fallow
