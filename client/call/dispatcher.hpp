#pragma once

#include <functional>

#include "client/call/call_queue.hpp"
#include "client/call/channel.hpp"
#include "client/call/progress_thread.hpp"
#include "client/call/worker_events.hpp"
#include "common/base/spin_backoff.hpp"

namespace fallow::client {

/// A place for one worker's channel. Whichever thread turns `state` to `owned` may use the channel.
struct alignas(64) WorkerSlot {
  enum class State : std::uint8_t { empty, idle, busy, owned, broken, kept };

  // Why it takes no call from the queue.
  static constexpr std::uint8_t kForGroup = 1;
  static constexpr std::uint8_t kForActors = 2;
  static constexpr std::uint8_t kPaused = 4;

  bool seize(State from) {
    return state.compare_exchange_strong(from, State::owned, std::memory_order_acquire);
  }
  /// For a slot that is as likely another thread's, whose cache line it should keep.
  bool take(State from) { return state.load(std::memory_order_relaxed) == from && seize(from); }
  bool take() { return take(State::busy) || take(State::idle) || take(State::kept); }
  [[nodiscard]] bool is_open() const { return reserved.load(std::memory_order_relaxed) == 0; }
  /// What its owner leaves it as, if no call is out.
  [[nodiscard]] State rest() const { return is_open() ? State::idle : State::kept; }

  std::atomic<State> state{State::empty};
  std::atomic<bool> wanted_back{false};  ///< It is being retired: its owner must let go.
  std::atomic<bool> visited{false};  ///< A caller has served it since the progress thread looked.
  std::atomic<std::uint8_t> reserved{0};
  std::unique_ptr<Channel> channel;
  std::atomic<WorkerId> worker_id{0};  ///< Tells a worker from the next one in the same slot.
};

/// Spreads a lease's calls over its workers. Any number of threads may call. The control loop adds
/// workers, and the thread pool removes them.
class Dispatcher : NonMovable {
 public:
  /// What the control loop is asked to do with a worker. Neither may block.
  struct Callbacks {
    std::function<void(WorkerId worker_id, const StopRequest&)> stop;
    std::function<void(WorkerId worker_id, CallRange)> recall;
  };

  Dispatcher(std::shared_ptr<ProgressThread> progress_thread, std::vector<std::string> functions,
             std::size_t slots, std::size_t most_queued, Callbacks callbacks,
             bool is_shared = false);
  ~Dispatcher();

  FunctionTable& function_table() { return function_table_; }

  // For callers.

  /// `policy` gives the CallPolicy, which a call that is over at once never needs.
  template <std::invocable GivePolicy>
  [[gnu::always_inline]] std::size_t call(const SyncCall& sync_call, GivePolicy policy) {
    const std::size_t last = last_slot;
    if (!is_small(sync_call) || !queue_.empty() || last >= used_.load(std::memory_order_acquire))
        [[unlikely]]
      return call_elsewhere(sync_call, policy);
    WorkerSlot& slot = slots_[last];
    if (!slot.seize(WorkerSlot::State::idle)) [[unlikely]]
      return call_elsewhere(sync_call, policy);
    return call_at(slot, sync_call, policy);
  }
  std::size_t call(std::uint16_t function, ByteView input, ByteSpan output,
                   const CallPolicy& policy) {
    return call({function, input, output}, [&] { return policy; });
  }

  /// Starts the call and waits for it. Throws its error.
  void run(Call& call) { run_at(queue_.empty() ? take_idle() : nullptr, call); }
  /// Blocks while the queue is full.
  void submit(Call& call);
  /// Returns whether the call is done. It makes progress even if the deadline has passed.
  bool wait(Call& call, Time deadline) { return call.done() || wait_from(nullptr, call, deadline); }
  /// Returns once the call has ended. One that keeps running costs its worker its life.
  void cancel(Call& call) { cancel(std::array{&call}); }
  void cancel(std::span<Call* const> calls);
  /// Starts the call only if a worker can take it at once.
  bool try_submit(Call& call);
  /// Ends the call as cancelled only if no worker has it.
  bool withdraw(Call& call) { return queue_.withdraw(call); }

  /// Gives the worker no new call, except through `start_at`; or with false, lifts that.
  void reserve(std::size_t index, bool is_reserved, std::uint8_t why = WorkerSlot::kForGroup);
  [[nodiscard]] bool is_kept(std::size_t index) const {
    return slots_[index].state == WorkerSlot::State::kept;
  }
  /// Starts the call at that very worker, if it is still there and has no other.
  bool start_at(std::size_t index, WorkerId worker_id, Call& call);

  /// If that very worker can take a call now, starts the one that `next` gives, if any. Returns
  /// whether it has asked. The call must be `is_placed`.
  bool offer(std::size_t index, WorkerId worker_id, const std::function<Call*()>& next);
  /// Handles the replies that have come, and returns whether any had.
  bool serve_all();
  std::optional<Error> refusal_of_repeatable() { return queue_.refusal_of_repeatable(); }

  /// Serves all of `dispatchers` until `is_over`, and returns false if the deadline comes first.
  /// `park` sleeps for at most the time that it is given.
  static bool await(std::span<Dispatcher* const> dispatchers, const std::function<bool()>& is_over,
                    const std::function<void(Duration)>& park, Time deadline,
                    Duration long_yield = SpinBackoff::kLongYield);
  /// The same, until the queue has a tag.
  bool await(CompletionQueue& completions, Time deadline,
             Duration long_yield = SpinBackoff::kLongYield);

  [[nodiscard]] std::size_t worker_count() const { return worker_count_; }
  /// The workers that have no call of ours.
  std::size_t count_idle();
  /// As last seen, for it serves no channel.
  bool has_idle_worker();
  [[nodiscard]] bool has_queued_calls() const { return !queue_.empty(); }
  bool has_work();

  // For the control loop.

  /// A slot stays taken until `remove_worker` is done with it.
  [[nodiscard]] bool has_free_slot() const;
  /// Returns the slot's number.
  std::size_t add_worker(transport::AnyLink link, std::shared_ptr<transport::Arena> arena,
                         std::string node, WorkerId worker_id);
  [[nodiscard]] InflightCalls::Oldest look_at(std::size_t index) const {
    return slots_[index].channel->inflight().look();
  }
  /// The worker will skip these calls, so others may have them.
  void confirm_recall(std::size_t index, CallRange range, std::optional<std::string> batch_results);
  struct Removed {
    std::string node;
    std::vector<Channel::Unfinished> calls;  ///< The caller must requeue or end each.
  };
  /// Fences the worker, which may take seconds.
  Removed remove_worker(std::size_t index, bool is_fenced);
  /// Puts the call at the front of the queue, or gives it back to whoever has placed it.
  void requeue(Call& call);
  /// Fails the calls that no worker has taken, now and from now on; or with nothing, stops.
  void refuse(std::optional<Error> why, CallQueue::Keep keep = CallQueue::Keep::none) {
    queue_.refuse(std::move(why), keep);
  }

  // For the progress thread.

  void make_progress(ProgressThread::Round& round);

 private:
  /// A thread goes back to the worker that it used last, which is hot and which others avoid.
  [[gnu::tls_model("initial-exec")]] static inline thread_local std::size_t last_slot = 0;

  std::span<WorkerSlot> slots() {
    return std::span(slots_).first(used_.load(std::memory_order_acquire));
  }

  WorkerSlot* take_idle() {
    const std::size_t last = last_slot;
    if (last < slots_.size() && slots_[last].take(WorkerSlot::State::idle)) return &slots_[last];
    return take_any_idle();
  }
  WorkerSlot* take_any_idle();

  static bool is_small(const SyncCall& sync_call) {
    return sync_call.input.size() <= Channel::kSmall && sync_call.output.size() <= Channel::kSmall;
  }

  // What is rare is kept out of line, where it costs `call` no registers.
  [[gnu::always_inline]] std::size_t call_at(WorkerSlot& slot, const SyncCall& sync_call,
                                             auto policy) {
    const std::size_t size = slot.channel->exchange(sync_call);
    if (size == Channel::kUnfinished || !queue_.empty()) [[unlikely]]
      return follow_up(slot, sync_call, size, policy);
    slot.state.store(WorkerSlot::State::idle, std::memory_order_release);
    return size;
  }
  [[gnu::noinline]] std::size_t call_elsewhere(const SyncCall& sync_call, auto policy) {
    WorkerSlot* slot = queue_.empty() ? take_idle() : nullptr;
    if (slot != nullptr && slot->channel->can_exchange(sync_call))
      return call_at(*slot, sync_call, policy);
    return call_slowly(slot, sync_call, policy());
  }
  [[gnu::noinline]] std::size_t follow_up(WorkerSlot& slot, const SyncCall& sync_call,
                                          std::size_t size, auto policy) {
    if (size == Channel::kUnfinished) return finish_exchange(slot, sync_call, policy());
    serve_and_leave(slot);
    return size;
  }
  std::size_t call_slowly(WorkerSlot* held, const SyncCall& sync_call, const CallPolicy& policy);
  void run_at(WorkerSlot* held, Call& call);
  std::size_t finish_exchange(WorkerSlot& slot, const SyncCall& sync_call,
                              const CallPolicy& policy);
  bool try_start(Call& call);
  struct Probed;
  bool try_start_shared(Call& call);
  bool start_if_promised(Probed& probed, Call& call);
  void enqueue(Call& call);
  bool wait_from(WorkerSlot* held, Call& call, Time deadline);
  void sleep_for_reply(WorkerSlot*& held, Call& call, Duration timeout);
  template <class Sleep>
  void sleep_with_help(const Sleep& sleep);

  template <class Use>
  bool use(WorkerSlot*& held, const Use& action);
  static void start(WorkerSlot& slot, Call& call);
  bool recall_if_stuck(WorkerSlot& slot);
  bool recall_if_held_up(WorkerSlot& slot);
  void make_progress_on(WorkerSlot& slot, ProgressThread::Round& round);
  void leave_after_wait(WorkerSlot& slot);
  bool serve(WorkerSlot& slot);
  bool serve_and_leave(WorkerSlot& slot);
  void leave(WorkerSlot& slot);

  std::vector<WorkerSlot> slots_;
  std::atomic<std::size_t> used_{0};  ///< No slot from here on has ever been used.
  FunctionTable function_table_;
  CallQueue queue_;
  std::atomic<int> sleepers_{0};  ///< Callers that are asleep and rely on the progress thread.
  std::atomic<std::size_t> turn_{0};
  std::atomic<Time> probes_paid_until_{};  ///< The time since then has earned a wait for probes.
  Callbacks callbacks_;
  std::shared_ptr<ProgressThread> progress_thread_;
  std::atomic<std::size_t> worker_count_{0};
  bool is_shared_;
  std::shared_ptr<WorkerLifetimes> lifetimes_ = std::make_shared<WorkerLifetimes>();
  mutable std::mutex vacated_mutex_;
  std::vector<std::size_t> vacated_;
};

}  // namespace fallow::client
