#pragma once

#include <functional>
#include <mutex>

#include "client/call/batch.hpp"
#include "client/call/function_table.hpp"
#include "client/call/staging.hpp"
#include "common/transport/ring_layout.hpp"

namespace fallow::client {

/// A call that is out.
struct InflightCall {
  /// Null for a probe; and once recalled, when the worker will only say that it skipped it.
  Call* call = nullptr;
  unsigned slot = 0;
  Duration cost{};
  bool offered_input = false;
  ByteSpan room;  ///< Where the worker has been told to put the reply.
  transport::Block staged_input;
  transport::Block staged_room;
  transport::Block outgrown_room;  ///< The worker is still moving the reply out of it.
  ByteSpan sink;                   ///< Where chunks go: the room, or a borrowed span.
  std::size_t streamed = 0;
  std::size_t to_stream = 0;
};

/// The calls after `after`, to `up_to`. A channel counts its calls from 1, as its worker does.
struct CallRange {
  std::uint64_t after = 0;
  std::uint64_t up_to = 0;
};

/// The calls that are out on one channel, oldest first. It belongs to the channel's owner, except
/// where it says otherwise.
class InflightCalls : NonMovable {
 public:
  /// Takes back a call that its worker will never start.
  using Requeue = std::function<void(Call&)>;

  InflightCalls(const transport::RingLayout& layout, std::shared_ptr<transport::Arena> arena,
                FunctionTable& function_table, Requeue requeue, bool is_shared)
      : layout_(layout),
        is_shared_(is_shared),
        staging_(std::move(arena)),
        function_table_(function_table),
        requeue_(std::move(requeue)) {}

  Staging& staging() { return staging_; }
  [[nodiscard]] const Requeue& requeue() const { return requeue_; }
  [[nodiscard]] FunctionTable& function_table() const { return function_table_; }

  [[nodiscard]] bool empty() const { return started_ == finished_; }
  /// Whether there is a credit, and so little work ahead that a call would not be stuck behind it.
  [[nodiscard]] bool accepts() const {
    return started_ - finished_ < layout_.slots && backlog_ < kShortBacklog;
  }
  [[nodiscard]] unsigned next_slot() const { return next_slot_; }
  [[nodiscard]] std::uint64_t oldest_number() const { return finished_ + 1; }
  [[nodiscard]] std::uint64_t next_number() const { return started_ + 1; }
  InflightCall& oldest() { return at(finished_ + 1); }
  InflightCall& next() { return at(started_ + 1); }

  /// Counts a synchronous call that finished without an InflightCall.
  void count_exchange() { finished_ = ++started_; }

  void push(Call& call) {
    const bool was_empty = empty();
    InflightCall& entry = at(++started_);
    entry.call = &call;
    entry.slot = next_slot_;
    // A call that keeps its slot must have the channel to itself.
    entry.cost = call.is_pipelined ? function_table_.cost(call.function) : kShortBacklog;
    if (call.batch != nullptr) entry.cost *= static_cast<Duration::rep>(call.batch->count());
    backlog_ += entry.cost;
    if (call.is_pipelined) next_slot_ = layout_.after(next_slot_);
    if (was_empty) announce_oldest();
  }

  /// On an idle channel, which then takes nothing until the worker has answered.
  void push_probe();

  /// Takes the oldest call off the channel.
  void pop() {
    backlog_ -= oldest().cost;
    clear(oldest());
    ++finished_;
    announce_oldest();
  }

  void clear(InflightCall& entry) {
    staging_.give_back(entry.staged_input);
    staging_.give_back(entry.staged_room);
    staging_.give_back(entry.outgrown_room);
    entry.offered_input = false;
    entry.room = {};
    entry.streamed = entry.to_stream = 0;
  }

  // Calls are sent behind one that is expected to be short. If it is not, they are recalled.

  /// Whether the oldest call stands for several items.
  [[nodiscard]] bool is_in_batch() const {
    const Call* call = empty() ? nullptr : ring_[oldest_number() % ring_.size()].call;
    return call != nullptr && call->batch != nullptr && call->batch->count() > 1;
  }
  /// Whether any call or item waits at the worker behind the oldest.
  [[nodiscard]] bool has_followers() const {
    return (started_ > finished_ + 1 && ring_[started_ % ring_.size()].call != nullptr) ||
           is_in_batch();
  }
  /// The followers, once, if the oldest call has kept them waiting. Call it now and then.
  std::optional<CallRange> find_stuck(Time now);
  /// The worker has other clients, so even the oldest call may not have started.
  [[nodiscard]] bool is_shared() const { return is_shared_; }
  /// All of the calls, once, if the oldest has been out for `backoff`. If it stays, it has started,
  /// and then as `find_stuck`.
  std::optional<CallRange> find_held_up(Time now, Duration backoff);
  [[nodiscard]] bool has_cancelled_call();
  /// The worker will skip these. Any thread may say so. See `WatchedPage::batch_results`.
  void confirm_recall(CallRange range, std::optional<std::string> batch_results);
  /// Requeues what has been confirmed, and returns whether anything had been.
  bool apply_recall() {
    return has_confirmed_.load(std::memory_order_acquire) && requeue_confirmed();
  }
  /// The worker has skipped the oldest call. Returns false if nobody asked it to.
  bool pop_skipped();

  // For any thread.

  struct Oldest {
    std::uint64_t number = 0;  ///< 0 if no call is out.
    Time due = Time::max();
    Duration timeout{};
    bool may_repeat = false;
    bool is_of_group = false;
  };
  [[nodiscard]] Oldest look() const;

 private:
  static constexpr Duration kShortBacklog = 200us;

  InflightCall& at(std::uint64_t number) { return ring_[number % ring_.size()]; }
  Duration time_as_oldest(Time now);
  CallRange ask_back(std::uint64_t after);
  bool requeue_confirmed();
  void requeue(CallRange range);

  void announce_oldest() {
    Call* call = empty() ? nullptr : oldest().call;
    const Duration timeout = call == nullptr ? 0s : call->policy.timeout;
    // No number stands beside another call's deadline.
    shown_number_.store(0, std::memory_order_relaxed);
    shown_timeout_.store(timeout, std::memory_order_release);
    shown_may_repeat_.store(call != nullptr && call->policy.may_repeat(),
                            std::memory_order_release);
    shown_is_of_group_.store(call != nullptr && call->is_of_group(), std::memory_order_release);
    if (timeout > 0s) shown_due_.store(Clock::now() + timeout, std::memory_order_release);
    shown_number_.store(empty() ? 0 : oldest_number(), std::memory_order_release);
    if (call != nullptr) call->oldest_as.store(oldest_number(), std::memory_order_release);
  }

  transport::RingLayout layout_;
  bool is_shared_;
  unsigned next_slot_ = 0;
  std::uint64_t started_ = 0;
  std::uint64_t finished_ = 0;
  Duration backlog_{};
  Staging staging_;
  FunctionTable& function_table_;
  Requeue requeue_;
  std::array<InflightCall, transport::kMostSlots> ring_;

  std::uint64_t watched_ = 0;
  Time watched_since_;
  CallRange asked_;
  std::uint64_t asked_all_from_ = 0;
  std::atomic<bool> has_confirmed_{false};
  std::mutex mutex_;  ///< For the next two.
  CallRange confirmed_;
  std::optional<std::string> confirmed_results_;

  std::atomic<std::uint64_t> shown_number_{0};
  std::atomic<Duration> shown_timeout_{};
  std::atomic<Time> shown_due_{};
  std::atomic<bool> shown_may_repeat_{false};
  std::atomic<bool> shown_is_of_group_{false};
};

}  // namespace fallow::client
