#pragma once

#include <functional>

#include "client/call/call_queue.hpp"
#include "client/call/channel.hpp"
#include "client/call/progress_thread.hpp"

namespace fallow::client {

/// A place for one worker's channel. Whichever thread turns `state` to `owned` may use the channel.
struct alignas(64) WorkerSlot {
  enum class State : std::uint8_t { empty, idle, busy, owned, broken, kept };

  bool seize(State from) {
    return state.compare_exchange_strong(from, State::owned, std::memory_order_acquire);
  }
  /// For a worker slot that is as likely another thread's, whose cache line it should keep.
  bool take(State from) { return state.load(std::memory_order_relaxed) == from && seize(from); }
  bool take() { return take(State::busy) || take(State::idle) || take(State::kept); }
  [[nodiscard]] bool is_open() const { return !is_reserved.load(std::memory_order_relaxed); }
  /// What its owner leaves it as, if no call is out.
  [[nodiscard]] State rest() const { return is_open() ? State::idle : State::kept; }

  std::atomic<State> state{State::empty};
  std::atomic<bool> wanted_back{false};  ///< It is being retired: its owner must let go.
  std::atomic<bool> visited{false};  ///< A caller has served it since the progress thread looked.
  std::atomic<bool> is_reserved{false};  ///< A group call waits for it, so it takes no other.
  std::unique_ptr<Channel> channel;
  std::atomic<std::uint64_t> worker_id{
      0};  ///< Tells a worker from the next one in the same worker slot.
};

/// Why a worker should be stopped.
struct StopRequest {
  Error why;
  /// The call that is at fault, if one is. A worker that has got past it may be spared.
  std::uint64_t call = 0;
  /// How long that call must have run for. It may have waited behind another client's.
  Duration allowance{};
};

/// Why a worker's channel is being closed.
struct CloseReason {
  ErrorCode code;
  std::string cause;
  /// Known if the worker is confirmed dead. Later calls never started, and go to other workers.
  std::optional<std::uint64_t> calls_started{};
  /// The executor has confirmed that the worker runs no call of ours, and will start none.
  bool is_fenced = false;
  /// Calls up to this one may have written over leased memory that they had read.
  std::uint64_t last_unrepeatable = 0;
  /// The client was suspended, so that a repeatable call runs again, as after a reclaim.
  bool is_excused = false;
};

/// Spreads a lease's calls over its workers. Any number of threads may call; one more, the lease's
/// control loop, worker slots and retires workers.
class Dispatcher : NonMovable {
 public:
  /// What the control loop is asked to do with a worker, named by its worker id number. Neither may
  /// block.
  struct Callbacks {
    std::function<void(std::uint64_t worker_id, const StopRequest&)> stop;
    std::function<void(std::uint64_t worker_id, CallRange)> recall;
  };

  Dispatcher(std::shared_ptr<ProgressThread> progress_thread, std::vector<std::string> functions,
             std::size_t worker_slots, std::size_t most_queued, Callbacks callbacks,
             bool is_shared = false);
  ~Dispatcher();

  FunctionTable& function_table() { return function_table_; }

  // For callers.

  /// `policy` gives the Policy, which a call that is over at once never needs.
  template <std::invocable GivePolicy>
  [[gnu::always_inline]] std::size_t call(const SyncCall& ask, GivePolicy policy) {
    const std::size_t last = last_slot;
    if (!is_small(ask) || !queue_.empty() || last >= used_.load(std::memory_order_acquire))
        [[unlikely]]
      return call_elsewhere(ask, policy);
    WorkerSlot& worker_slot = worker_slots_[last];
    if (!worker_slot.seize(WorkerSlot::State::idle)) [[unlikely]]
      return call_elsewhere(ask, policy);
    return call_at(worker_slot, ask, policy);
  }
  std::size_t call(std::uint16_t function, ByteView input, ByteSpan output, const Policy& policy) {
    return call({function, input, output}, [&] { return policy; });
  }

  /// Starts the call and waits for it. Throws its error.
  void run(Call& call);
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
  void reserve(std::size_t index, bool is_reserved);
  [[nodiscard]] bool is_kept(std::size_t index) const {
    return worker_slots_[index].state == WorkerSlot::State::kept;
  }
  /// Starts the call at that very worker, if it is still there and has no other.
  bool start_at(std::size_t index, std::uint64_t worker_id, Call& call);

  /// Serves all of `dispatchers` until `is_over`, and returns false if the deadline comes first.
  /// `park` sleeps for at most the time that it is given.
  static bool await(std::span<Dispatcher* const> dispatchers, const std::function<bool()>& is_over,
                    const std::function<void(Duration)>& park, Time deadline);

  [[nodiscard]] std::size_t worker_count() const { return worker_count_; }
  /// The workers that have no call of ours.
  std::size_t count_idle();
  bool has_work();

  // For the control loop.

  /// Returns the worker slot's number.
  std::size_t add_worker(transport::AnyLink link, std::shared_ptr<transport::Arena> arena,
                         std::string node, std::uint64_t worker_id);
  [[nodiscard]] InflightCalls::Oldest look_at(std::size_t index) const {
    return worker_slots_[index].channel->inflight().look();
  }
  /// The worker will skip these calls, so others may have them.
  void confirm_recall(std::size_t index, CallRange range);
  /// Fences the worker, then ends or moves each call that it had.
  void remove_worker(std::size_t index, const CloseReason& verdict);
  /// Fails the calls that no worker has taken, now and from now on; or with nothing, stops.
  void refuse(std::optional<Error> why, CallQueue::Spare spare = CallQueue::Spare::none) {
    queue_.refuse(std::move(why), spare);
  }

  // For the progress thread.

  void make_progress(ProgressThread::Round& round);

 private:
  /// A thread goes back to the worker that it used last, which is hot and which others avoid.
  [[gnu::tls_model("initial-exec")]] static inline thread_local std::size_t last_slot = 0;

  std::span<WorkerSlot> worker_slots() {
    return std::span(worker_slots_).first(used_.load(std::memory_order_acquire));
  }

  WorkerSlot* take_idle() {
    const std::size_t last = last_slot;
    if (last < worker_slots_.size() && worker_slots_[last].take(WorkerSlot::State::idle))
      return &worker_slots_[last];
    return take_any_idle();
  }
  WorkerSlot* take_any_idle();

  static bool is_small(const SyncCall& ask) {
    return ask.input.size() <= Channel::kSmall && ask.output.size() <= Channel::kSmall;
  }

  // What is rare is kept out of line, where it costs `call` no registers.
  [[gnu::always_inline]] std::size_t call_at(WorkerSlot& worker_slot, const SyncCall& ask,
                                             auto policy) {
    const std::size_t size = worker_slot.channel->exchange(ask);
    if (size == Channel::kUnfinished || !queue_.empty()) [[unlikely]]
      return follow_up(worker_slot, ask, size, policy);
    worker_slot.state.store(WorkerSlot::State::idle, std::memory_order_release);
    return size;
  }
  [[gnu::noinline]] std::size_t call_elsewhere(const SyncCall& ask, auto policy) {
    WorkerSlot* worker_slot = is_small(ask) && queue_.empty() ? take_any_idle() : nullptr;
    return worker_slot != nullptr ? call_at(*worker_slot, ask, policy) : call_slowly(ask, policy());
  }
  [[gnu::noinline]] std::size_t follow_up(WorkerSlot& worker_slot, const SyncCall& ask,
                                          std::size_t size, auto policy) {
    if (size == Channel::kUnfinished) return finish_exchange(worker_slot, ask, policy());
    serve_and_leave(worker_slot);
    return size;
  }
  std::size_t call_slowly(const SyncCall& ask, const Policy& policy);
  std::size_t finish_exchange(WorkerSlot& worker_slot, const SyncCall& ask, const Policy& policy);
  bool try_start(Call& call);
  void enqueue(Call& call);
  bool wait_from(WorkerSlot* held, Call& call, Time deadline);
  void sleep_for_reply(WorkerSlot*& held, Call& call, Duration timeout);
  template <class Sleep>
  void sleep_with_help(const Sleep& sleep);

  template <class Use>
  bool use(WorkerSlot*& held, const Use& action);
  static void start(WorkerSlot& worker_slot, Call& call);
  void requeue(Call& call);
  bool recall_if_stuck(WorkerSlot& worker_slot);
  bool recall_if_held_up(WorkerSlot& worker_slot);
  void make_progress_on(WorkerSlot& worker_slot, ProgressThread::Round& round);
  void leave_after_wait(WorkerSlot& worker_slot);
  bool serve(WorkerSlot& worker_slot);
  bool serve_and_leave(WorkerSlot& worker_slot);
  bool serve_all();
  void leave(WorkerSlot& worker_slot);

  std::vector<WorkerSlot> worker_slots_;
  std::atomic<std::size_t> used_{0};  ///< No worker slot from here on has ever been used.
  FunctionTable function_table_;
  CallQueue queue_;
  std::atomic<int> sleepers_{0};  ///< Callers that are asleep and rely on the progress thread.
  std::atomic<std::size_t> turn_{0};
  Callbacks callbacks_;
  std::shared_ptr<ProgressThread> progress_thread_;
  std::vector<std::size_t> vacated_;
  std::atomic<std::size_t> worker_count_{0};
  bool is_shared_;
};

}  // namespace fallow::client
