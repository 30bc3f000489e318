#pragma once

#include <deque>

#include "common/base/thread_pool.hpp"
#include "common/transport/registry.hpp"

namespace fallow::client {

/// Connects to one lease's workers, a few at a time, so that a node that does not answer cannot
/// fill the pool. Use it on the loop's thread, and destroy it only when it is idle.
class Dialer : NonMovable {
 public:
  using OnDone = std::function<void(ErrorOr<transport::AnyLink>)>;

  /// `after_each` follows every try, also one that was abandoned.
  Dialer(ThreadPool& pool, transport::DialContext& context, Task after_each)
      : pool_(pool), context_(context), after_each_(std::move(after_each)) {}

  /// Ending the subscription abandons the try.
  [[nodiscard]] Subscription dial(std::string transport, std::string endpoint, OnDone on_done);
  [[nodiscard]] bool is_idle() const { return running_ == 0; }

 private:
  struct Try {
    std::string transport;
    std::string endpoint;
    OnDone on_done;  ///< Empty once abandoned.
    std::optional<transport::Attempt> attempt;
  };

  void start_next();

  ThreadPool& pool_;
  transport::DialContext& context_;
  Task after_each_;
  std::deque<std::shared_ptr<Try>> waiting_;
  std::size_t running_ = 0;
};

}  // namespace fallow::client
