#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <thread>
#include <variant>

#include "common/base/event_loop.hpp"
#include "common/base/fail.hpp"

namespace fallow {

template <class Result>
using ErrorOr = std::variant<Result, Error>;

/// Runs work that blocks, and hands each outcome to a loop. It has threads only while it has work.
class ThreadPool : NonMovable {
 public:
  ThreadPool(const char* name, EventLoop& loop, std::size_t most_threads)
      : name_(name), mailbox_(loop.mailbox()), most_threads_(most_threads) {}
  /// Waits for the work that has begun, and drops the rest. Outcomes may still be on their way.
  ~ThreadPool();

  /// `done` takes an ErrorOr of what `work` returns.
  template <class Work, class Done>
  void run(Work work, Done done) {
    add([this, work = std::move(work), done = std::move(done)] {
      using Result = ErrorOr<decltype(work())>;
      std::shared_ptr<Result> outcome;
      try {
        outcome = std::make_shared<Result>(work());
      } catch (const std::exception& failure) {
        outcome = std::make_shared<Result>(as_error(failure));
      }
      mailbox_->post([done, outcome = std::move(outcome)] { done(std::move(*outcome)); });
    });
  }

 private:
  using Threads = std::list<std::thread>;

  void add(Task task);
  void serve(Threads::iterator self);

  const char* name_;
  std::shared_ptr<Mailbox> mailbox_;
  std::size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable change_;
  std::deque<Task> tasks_;
  std::size_t unfinished_ = 0;
  bool is_closing_ = false;
  Threads threads_;
  Threads exited_;
};

}  // namespace fallow
