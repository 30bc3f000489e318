#include "common/base/thread_pool.hpp"

#include "common/base/process.hpp"

namespace fallow {
namespace {

constexpr Duration kIdleFor = 100ms;

}  // namespace

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
    threads_.splice(threads_.end(), exited_);
  }
  change_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::add(Task task) {
  std::unique_lock lock(mutex_);
  for (std::thread& thread : std::exchange(exited_, {})) thread.join();
  if (threads_.size() < std::min(unfinished_ + 1, most_threads_)) {
    const auto self = threads_.emplace(threads_.end());
    try {
      *self = start_thread(name_, [this, self] { serve(self); });
    } catch (const std::exception&) {
      // The user's limit on processes must not keep a worker from being fenced.
      threads_.erase(self);
      if (threads_.empty()) {
        lock.unlock();
        return task();
      }
    }
  }
  tasks_.push_back(std::move(task));
  ++unfinished_;
  change_.notify_one();
}

void ThreadPool::serve(Threads::iterator self) {
  std::unique_lock lock(mutex_);
  while (change_.wait_for(lock, kIdleFor, [this] { return is_closing_ || !tasks_.empty(); })) {
    if (is_closing_) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, {})();
    lock.lock();
    --unfinished_;
  }
  exited_.splice(exited_.end(), threads_, self);
}

}  // namespace fallow
