#pragma once

#include <memory>
#include <span>
#include <thread>

#include "client/call/completion_queue.hpp"

namespace fallow::client {

/// Whether a call has ended, and the queues that want to hear of that. Futures, maps, `wait_any`,
/// group calls and Python all wait in this way. Thread-safe.
class Completion : NonMovable {
 public:
  [[nodiscard]] bool is_done() const {
    return state_.load(std::memory_order_acquire) == State::done;
  }

  /// Has `tag` put in the queue once the call has ended, which may be now.
  void subscribe(const std::shared_ptr<CompletionQueue>& queue, std::uint64_t tag) {
    if (!lock()) return queue->put(tag);
    const Unlock unlock{state_};
    (first_.queue ? others_.emplace_back() : first_) = {queue, tag};
  }

  void unsubscribe(const CompletionQueue& queue) {
    if (!lock()) return;
    const Unlock unlock{state_};
    if (first_.queue.get() == &queue) first_ = {};
    std::erase_if(others_, [&](const Subscriber& other) { return other.queue.get() == &queue; });
  }

  /// Another thread may destroy this object before that returns.
  void complete() {
    State state = state_.load(std::memory_order_relaxed);
    if (state == State::unwatched && state_.compare_exchange_strong(state, State::done)) return;
    lock();
    const Subscriber first = std::move(first_);
    const std::vector<Subscriber> others = std::move(others_);
    state_.store(State::done, std::memory_order_release);
    if (first.queue) first.queue->put(first.tag);
    for (const Subscriber& other : others) other.queue->put(other.tag);
  }

  /// Sleeps until one of them is done. May return early. An exception would leave a caller whose
  /// memory a worker is still using.
  static void park_for_any(std::span<Completion* const> completions, Duration timeout) noexcept {
    const auto queue = std::make_shared<CompletionQueue>();
    for (Completion* each : completions) each->subscribe(queue, 0);
    queue->park(timeout);
    for (Completion* each : completions) each->unsubscribe(*queue);
  }
  void park(Duration timeout) { park_for_any(std::array{this}, timeout); }

 private:
  enum class State : std::uint8_t { unwatched, watched, locked, done };
  struct Subscriber {
    std::shared_ptr<CompletionQueue> queue;
    std::uint64_t tag = 0;
  };
  struct Unlock {  // NOLINT(cppcoreguidelines-special-member-functions)
    std::atomic<State>& state;
    ~Unlock() { state.store(State::watched, std::memory_order_release); }
  };

  /// Returns false if the call has ended. The lock is part of the state, so that a call that nobody
  /// watches ends with one atomic operation.
  bool lock() {
    for (;; std::this_thread::yield()) {
      State state = state_.load(std::memory_order_acquire);
      if (state == State::done) return false;
      if (state != State::locked && state_.compare_exchange_strong(state, State::locked))
        return true;
    }
  }

  std::atomic<State> state_{State::unwatched};
  Subscriber first_;  ///< Apart from the others, so that a map's calls allocate nothing.
  std::vector<Subscriber> others_;
};

}  // namespace fallow::client
