#include "common/base/thread_pool.hpp"

#include "common/base/process.hpp"

namespace fallow {

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  change_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::add(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (threads_.size() < std::min(++unfinished_, most_at_once_))
    threads_.push_back(start_thread("fallow-slurm", [this] { serve(); }));
  change_.notify_one();
}

void ThreadPool::serve() {
  std::unique_lock lock(mutex_);
  for (;; --unfinished_) {
    change_.wait(lock, [this] { return is_closing_ || !tasks_.empty(); });
    if (is_closing_) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    lock.lock();
  }
}

}  // namespace fallow
