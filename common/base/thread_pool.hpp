#pragma once

#include <condition_variable>
#include <deque>
#include <thread>
#include <variant>

#include "common/base/event_loop.hpp"
#include "common/base/fail.hpp"

namespace fallow {

template <class Result>
using ErrorOr = std::variant<Result, Error>;

/// Runs work that blocks on a few threads, and hands each outcome to a loop. The loop must not run
/// again once this is destroyed.
class ThreadPool : NonMovable {
 public:
  ThreadPool(EventLoop& loop, std::size_t most_at_once)
      : loop_(loop), most_at_once_(most_at_once) {}
  /// Waits for the work that has begun, and drops the rest.
  ~ThreadPool();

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
      loop_.post([done, outcome] { done(std::move(*outcome)); });
    });
  }

 private:
  void add(Task task);
  void serve();

  EventLoop& loop_;
  std::size_t most_at_once_;
  std::mutex mutex_;
  std::condition_variable change_;
  std::deque<Task> tasks_;
  std::size_t unfinished_ = 0;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace fallow
