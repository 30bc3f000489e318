#include "client/call/dispatcher.hpp"

#include <ranges>

#include "common/base/secret.hpp"

namespace fallow::client {
namespace {

using State = WorkerSlot::State;

/// How long a waiting caller polls. It outlasts a wake-up, or both ends would sleep on every call.
constexpr Duration kCallerHotFor = 200us;
/// A sleeper looks around this often, so a lost wake-up could cost time but never hang a call.
constexpr Duration kLongestSleep = 250ms;
/// The same, while calls wait at the worker behind another.
constexpr Duration kRecallSleep = 5ms;
/// How long a cancelled call may go on before its worker is killed.
constexpr Duration kCancelGrace = 100ms;

/// How long a call waits at a worker that has other clients, before it tries another.
constexpr Duration kHeldUpAfter = 2ms;

/// A free worker that polls has answered a probe by then, so the next one is asked too.
constexpr Duration kProbeNextAfter = 20us;
/// A busy worker cannot answer, and a free one may be asleep or off its core. A caller spends one
/// part in kProbeShare of its time on telling which, within these bounds for each probe.
constexpr int kProbeShare = 32;
constexpr Duration kShortestProbe = 100us;
constexpr Duration kLongestProbe = 10ms;

constexpr Time kNever = Time::max();

}  // namespace

Dispatcher::Dispatcher(std::shared_ptr<ProgressThread> progress_thread,
                       std::vector<std::string> functions, std::size_t slots,
                       std::size_t most_queued, Callbacks callbacks, bool is_shared)
    : slots_(slots),
      function_table_(std::move(functions)),
      queue_(function_table_, most_queued),
      callbacks_(std::move(callbacks)),
      progress_thread_(std::move(progress_thread)),
      is_shared_(is_shared) {
  // Or all who share a lease would begin with the same worker.
  if (is_shared) turn_ = random_number() % slots;
  progress_thread_->add(*this);
}

Dispatcher::~Dispatcher() { progress_thread_->remove(*this); }

// Using a slot.

/// Runs `action` on a slot that we own. If its channel fails, the control loop gets the
/// slot, `held` becomes null, and the calls on it wait for the control loop's reason. This
/// is the one failure path.
template <class Use>
bool Dispatcher::use(WorkerSlot*& held, const Use& action) {
  try {
    if (!held->wanted_back.load(std::memory_order_relaxed)) return action(*held);
  } catch (const std::exception& failure) {
    callbacks_.stop(held->worker_id, {as_error(failure)});
  }
  std::exchange(held, nullptr)->state.store(State::broken, std::memory_order_release);
  return false;
}

void Dispatcher::start(WorkerSlot& slot, Call& call) {
  call.worker_slot.store(&slot, std::memory_order_release);
  slot.channel->start(call);
}

void Dispatcher::requeue(Call& call) {
  if (call.is_placed) {
    call.was_returned = true;
    return call.succeed(0);
  }
  call.oldest_as = 0;
  call.worker_slot = nullptr;
  queue_.push_front(call);
  progress_thread_->wake();
}

/// Returns whether the slot needs another look soon, even if no reply comes.
bool Dispatcher::recall_if_stuck(WorkerSlot& slot) {
  if (is_shared_) return recall_if_held_up(slot);
  InflightCalls& inflight = slot.channel->inflight();
  if (!inflight.has_followers()) return false;
  if (const auto stuck = inflight.find_stuck(Clock::now()))
    callbacks_.recall(slot.worker_id, *stuck);
  return true;
}

/// A channel stays closed to us until its worker has skipped what was recalled. So a call tries
/// each worker once, and after that moves only to one that has just been free.
bool Dispatcher::recall_if_held_up(WorkerSlot& slot) {
  InflightCalls& inflight = slot.channel->inflight();
  const Call* call = inflight.empty() ? nullptr : inflight.oldest().call;
  if (call == nullptr) return false;
  const bool is_cancelled = inflight.has_cancelled_call();
  // A batch also holds back the results of its earlier items.
  if (!is_cancelled && !inflight.is_in_batch() && !has_idle_worker()) return true;
  // It waits longer each time, or busy workers could pass it back and forth for ever.
  const std::size_t extra = call->moves - std::min<std::size_t>(call->moves, worker_count_);
  const Duration backoff =
      is_cancelled ? 0s : kHeldUpAfter * (1 << std::min<std::size_t>(extra, 20));
  if (const auto held_up = inflight.find_held_up(Clock::now(), backoff))
    callbacks_.recall(slot.worker_id, *held_up);
  return true;
}

bool Dispatcher::serve(WorkerSlot& slot) {
  bool progressed = slot.channel->poll();
  while (!queue_.empty() && slot.is_open() && slot.channel->inflight().accepts()) {
    Call* call = queue_.pop();
    if (call == nullptr) break;
    start(slot, *call);
    progressed = true;
  }
  return progressed;
}

void Dispatcher::leave(WorkerSlot& slot) {
  if (slot.channel->idle()) {
    slot.state.store(slot.rest(), std::memory_order_release);
    return;
  }
  slot.visited.store(true, std::memory_order_relaxed);
  slot.state.store(State::busy, std::memory_order_release);
  progress_thread_->request_poll();
}

bool Dispatcher::serve_and_leave(WorkerSlot& slot) {
  WorkerSlot* held = &slot;
  const bool progressed = use(held, [this](WorkerSlot& own) { return serve(own); });
  if (held != nullptr) leave(slot);
  // A sleeper whose call has just been sent needs somebody to watch for the reply.
  if (progressed && sleepers_.load(std::memory_order_relaxed) > 0) progress_thread_->wake();
  return progressed;
}

bool Dispatcher::serve_all() {
  bool progressed = false;
  for (WorkerSlot& slot : slots()) {
    if (slot.take() && serve_and_leave(slot)) progressed = true;
  }
  return progressed;
}

// Starting calls.

WorkerSlot* Dispatcher::take_any_idle() {
  const std::span all = slots();
  for (std::size_t i = 1; i <= all.size(); ++i) {
    const std::size_t index = (last_slot + i) % all.size();
    if (all[index].take(State::idle)) {
      last_slot = index;
      return &all[index];
    }
  }
  return nullptr;
}

std::size_t Dispatcher::finish_exchange(WorkerSlot& slot, const SyncCall& sync_call,
                                        const CallPolicy& policy) {
  Call call(sync_call.function, sync_call.input, sync_call.output, policy);
  call.worker_slot.store(&slot, std::memory_order_relaxed);
  WorkerSlot* held = &slot;
  std::exception_ptr failure;
  try {
    slot.channel->adopt(call);  // It is out already, even if the slot is wanted back.
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) use(held, [&](WorkerSlot&) -> bool { std::rethrow_exception(failure); });
  wait_from(held, call, kNever);
  if (call.error) std::rethrow_exception(call.error);
  return call.written;
}

std::size_t Dispatcher::call_slowly(WorkerSlot* held, const SyncCall& sync_call,
                                    const CallPolicy& policy) {
  std::optional<Call> call;
  try {
    call.emplace(sync_call.function, sync_call.input, sync_call.output, policy);
  } catch (const std::bad_alloc&) {
    if (held != nullptr) leave(*held);
    throw;
  }
  run_at(held, *call);
  return call->written;
}

void Dispatcher::run_at(WorkerSlot* held, Call& call) {
  bool started = false;
  if (held != nullptr) {
    use(held, [&](WorkerSlot& slot) {
      started = true;
      start(slot, call);
      return slot.channel->spin();
    });
  }
  if (!started) enqueue(call);
  wait_from(held, call, kNever);
  if (call.error) std::rethrow_exception(call.error);
}

void Dispatcher::submit(Call& call) {
  call.is_pipelined = true;
  if (!queue_.empty() || !try_start(call)) enqueue(call);
}

bool Dispatcher::try_submit(Call& call) {
  call.is_pipelined = true;
  if (!queue_.empty()) serve_all();
  return queue_.empty() && (is_shared_ ? try_start_shared(call) : try_start(call));
}

std::size_t Dispatcher::count_idle() {
  serve_all();
  return static_cast<std::size_t>(std::ranges::count_if(
      slots(), [](const WorkerSlot& slot) { return slot.state == State::idle; }));
}

bool Dispatcher::has_idle_worker() {
  return std::ranges::any_of(
      slots(), [](const WorkerSlot& slot) { return slot.state == State::idle && slot.is_open(); });
}

bool Dispatcher::has_work() {
  return !queue_.empty() || std::ranges::any_of(slots(), [](const WorkerSlot& slot) {
    return slot.state != State::idle && slot.state != State::empty;
  });
}

/// Offers the call to each worker in turn, starting after the one that took the last.
bool Dispatcher::try_start(Call& call) {
  const std::span all = slots();
  std::size_t index = turn_.load(std::memory_order_relaxed);
  bool started = false;
  for (std::size_t i = 0; i < all.size() && !started; ++i) {
    index = index + 1 < all.size() ? index + 1 : 0;
    WorkerSlot* held = &all[index];
    if (!held->is_open() || !held->take()) continue;
    use(held, [&](WorkerSlot& slot) {
      if (!slot.channel->inflight().accepts()) slot.channel->poll();
      started = slot.channel->inflight().accepts();
      if (started) start(slot, call);
      return started;
    });
    if (held != nullptr) leave(*held);
  }
  turn_.store(index, std::memory_order_relaxed);
  return started;
}

/// A slot that we hold until its worker has said whether it is free.
struct Dispatcher::Probed {
  WorkerSlot* slot;
  int probes = 0;
};

/// Only a worker knows whether another client has it, so each is asked. One that is still busy is
/// waited for too: where tasks are alike, it ends its call just after the caller has ended its own.
bool Dispatcher::try_start_shared(Call& call) {
  const std::span all = slots();
  const std::size_t first = turn_.fetch_add(1, std::memory_order_relaxed);
  const Time began = Clock::now();
  const Time paid_until = std::max(probes_paid_until_.load(), began - kLongestProbe * kProbeShare);
  Time deadline = began + (began - paid_until) / kProbeShare;
  Time ask_next_at = began;
  std::vector<Probed> awaited;
  awaited.reserve(all.size());
  bool started = false;
  for (std::size_t asked = 0; !started && (asked < all.size() || !awaited.empty());) {
    const Time now = Clock::now();
    if (asked < all.size() && (awaited.empty() || now >= ask_next_at)) {
      WorkerSlot& slot = all[(first + asked++) % all.size()];
      if (slot.is_open() && slot.take()) awaited.push_back({&slot});
    } else if (asked < all.size() || now < deadline) {
      std::this_thread::yield();
    } else {
      break;
    }
    for (Probed& probed : awaited) {
      const int before = probed.probes;
      started = started || start_if_promised(probed, call);
      if (probed.probes == before) continue;
      const Time sent = Clock::now();
      ask_next_at = sent + kProbeNextAfter;
      deadline = std::max(deadline, sent + kShortestProbe);
    }
    std::erase_if(awaited, [](const Probed& probed) { return probed.slot == nullptr; });
  }
  for (const Probed& probed : awaited) leave_after_wait(*probed.slot);
  const Time ended = Clock::now();
  probes_paid_until_ = std::min(ended, paid_until + (ended - began) * kProbeShare);
  return started;
}

/// Probes the worker once its channel is idle, and lets go of the slot when it has its answer.
bool Dispatcher::start_if_promised(Probed& probed, Call& call) {
  bool started = false;
  const bool is_awaited = use(probed.slot, [&](WorkerSlot& slot) {
    slot.channel->poll();
    if (!slot.channel->idle()) return true;
    started = probed.probes > 0 && slot.channel->is_promised();
    if (started) start(slot, call);
    // After one refusal, the call that it was busy with may have been its last.
    if (started || probed.probes == 2) return false;
    ++probed.probes;
    slot.channel->probe();
    return true;
  });
  if (probed.slot != nullptr && !is_awaited) leave_after_wait(*std::exchange(probed.slot, nullptr));
  return started;
}

void Dispatcher::reserve(std::size_t index, bool is_reserved, std::uint8_t why) {
  WorkerSlot& slot = slots_[index];
  is_reserved ? slot.reserved |= why : slot.reserved &= static_cast<std::uint8_t>(~why);
  if (slot.take()) serve_and_leave(slot);
}

bool Dispatcher::start_at(std::size_t index, WorkerId worker_id, Call& call) {
  WorkerSlot* held = &slots_[index];
  if (!held->take()) return false;
  bool started = false;
  use(held, [&](WorkerSlot& slot) {
    slot.channel->poll();
    started = slot.worker_id == worker_id && slot.channel->idle();
    if (started) start(slot, call);
    return started;
  });
  if (started) slots_[index].reserved &= static_cast<std::uint8_t>(~WorkerSlot::kForGroup);
  if (held != nullptr) leave(*held);
  return started;
}

bool Dispatcher::offer(std::size_t index, WorkerId worker_id, const std::function<Call*()>& next) {
  WorkerSlot* held = &slots_[index];
  if ((held->reserved & ~WorkerSlot::kForActors) != 0 || !held->take()) return false;
  const bool has_asked = use(held, [&](WorkerSlot& slot) {
    if (!slot.channel->inflight().accepts()) slot.channel->poll();
    if (slot.worker_id != worker_id || !slot.channel->inflight().accepts()) return false;
    if (Call* call = next()) {
      call->is_pipelined = true;
      start(slot, *call);
    }
    return true;
  });
  if (held != nullptr) leave(*held);
  return has_asked;
}

void Dispatcher::enqueue(Call& call) {
  for (SpinBackoff backoff(kCallerHotFor); queue_.full();) {
    if (serve_all()) {
      backoff.renew();
    } else if (!backoff.keep_polling()) {
      sleep_with_help([this] { queue_.wait_for_room(kLongestSleep); });
    }
  }
  queue_.push_back(call);
  progress_thread_->request_poll();
  // One worker each time keeps them all fed while the caller does nothing but submit.
  if (const std::span all = slots(); !all.empty()) {
    WorkerSlot& slot = all[turn_.fetch_add(1, std::memory_order_relaxed) % all.size()];
    if (slot.take()) serve_and_leave(slot);
  }
}

// Waiting.

bool Dispatcher::wait_from(WorkerSlot* held, Call& call, Time deadline) {
  for (SpinBackoff backoff(kCallerHotFor); !call.done();) {
    WorkerSlot* home = call.worker_slot.load(std::memory_order_acquire);
    if (held != nullptr && held != home) serve_and_leave(*std::exchange(held, nullptr));
    if (held == nullptr && home != nullptr && home->take()) held = home;

    bool progressed = held != nullptr && use(held, [&](WorkerSlot& slot) {
                        return serve(slot) || (deadline == kNever && slot.channel->spin());
                      });
    if (call.done()) break;
    if (!queue_.empty() && serve_all()) progressed = true;

    if (deadline != kNever && Clock::now() >= deadline) break;
    if (progressed) {
      backoff.renew();
    } else if (!backoff.keep_polling()) {
      sleep_for_reply(held, call, std::min(time_until(deadline), kLongestSleep));
    }
  }
  if (held != nullptr) leave_after_wait(*held);
  return call.done();
}

void Dispatcher::leave_after_wait(WorkerSlot& slot) {
  if (queue_.empty() && sleepers_.load(std::memory_order_relaxed) == 0) return leave(slot);
  serve_and_leave(slot);
  if (slot.state.load(std::memory_order_relaxed) == State::busy && sleepers_ > 0)
    progress_thread_->wake();
}

template <class Sleep>
void Dispatcher::sleep_with_help(const Sleep& sleep) {
  ++sleepers_;
  progress_thread_->wake();
  sleep();
  --sleepers_;
}

void Dispatcher::sleep_for_reply(WorkerSlot*& held, Call& call, Duration timeout) {
  if (held == nullptr) {
    sleep_with_help([&] { call.completion.park(timeout); });
    return;
  }
  const auto sleep_on_channel = [&] {
    use(held, [&](WorkerSlot& slot) {
      slot.channel->sleep(recall_if_stuck(slot) ? std::min(timeout, kRecallSleep) : timeout);
      return false;
    });
  };
  // In a shared lease, another channel may be about to say that its worker is free.
  if ((queue_.empty() && !is_shared_) || slots().size() == 1) {
    sleep_on_channel();
  } else {
    sleep_with_help(sleep_on_channel);
  }
}

bool Dispatcher::await(std::span<Dispatcher* const> dispatchers,
                       const std::function<bool()>& is_over,
                       const std::function<void(Duration)>& park, Time deadline,
                       Duration long_yield) {
  for (SpinBackoff backoff(kCallerHotFor, long_yield); !is_over();) {
    for (Dispatcher* dispatcher : dispatchers) {
      if (dispatcher->serve_all()) backoff.renew();
    }
    if (is_over()) break;
    if (deadline != kNever && Clock::now() >= deadline) return false;
    if (backoff.keep_polling()) continue;
    for (Dispatcher* dispatcher : dispatchers) {
      ++dispatcher->sleepers_;
      dispatcher->progress_thread_->wake();
    }
    park(std::min(time_until(deadline), kLongestSleep));
    for (Dispatcher* dispatcher : dispatchers) --dispatcher->sleepers_;
  }
  return true;
}

bool Dispatcher::await(CompletionQueue& completions, Time deadline, Duration long_yield) {
  return await(
      std::array{this}, [&] { return completions.is_filled(); },
      [&](Duration most) { completions.park(most); }, deadline, long_yield);
}

void Dispatcher::cancel(std::span<Call* const> calls) {
  std::vector<std::pair<Call*, std::uint64_t>> left;
  // Newest first, or each that is cancelled would only make way for the next.
  for (Call* call : calls | std::views::reverse) {
    if (!call->done()) queue_.cancel(*call);
    if (!call->done()) left.emplace_back(call, 0);
  }
  // Calls that are ahead of one at its worker are not ours to end: it is recalled from behind them.
  while (!left.empty()) {
    for (auto& [call, number] : left) number = call->oldest_as;
    const Time grace_ends = Clock::now() + kCancelGrace;
    std::erase_if(left, [&](const auto& entry) { return wait(*entry.first, grace_ends); });
    for (const auto& [call, number] : left) {
      const WorkerSlot* slot = call->worker_slot.load(std::memory_order_acquire);
      if (number == 0 || slot == nullptr) continue;
      const WorkerId worker_id = slot->worker_id;
      if (call->done() || call->oldest_as != number) continue;
      callbacks_.stop(worker_id,
                      {{ErrorCode::cancelled, "its worker was stopped to cancel a call"}, number});
    }
  }
}

void Dispatcher::make_progress(ProgressThread::Round& round) {
  const bool is_urgent = sleepers_ > 0;
  if (is_urgent) round.has_sleeper = true;
  for (WorkerSlot& slot : slots()) {
    // A caller that keeps coming back serves it better than we would.
    if (slot.visited.exchange(false, std::memory_order_relaxed) && !is_urgent) {
      round.has_passed_over = true;
      continue;
    }
    if (!slot.take(State::busy) && (queue_.empty() || !slot.take())) continue;
    WorkerSlot* held = &slot;
    use(held, [&](WorkerSlot& own) {
      make_progress_on(own, round);
      return false;
    });
    if (held != nullptr) {
      slot.state.store(slot.channel->idle() ? slot.rest() : State::busy, std::memory_order_release);
    }
  }
}

void Dispatcher::make_progress_on(WorkerSlot& slot, ProgressThread::Round& round) {
  if (serve(slot)) round.progressed = true;
  if (slot.channel->idle()) return;
  const int fd = slot.channel->arm();
  if (fd >= 0) round.fds.push_back({fd, POLLIN, 0});
  // What came just before the channel was armed will not ring, so it takes another round.
  const bool missed = serve(slot);
  if (missed) round.progressed = true;
  if (recall_if_stuck(slot) || missed || fd < 0) round.must_poll = true;
}

// Workers coming and going.

bool Dispatcher::has_free_slot() const {
  const std::lock_guard lock(vacated_mutex_);
  return !vacated_.empty() || used_ < slots_.size();
}

std::size_t Dispatcher::add_worker(transport::AnyLink link, std::shared_ptr<transport::Arena> arena,
                                   std::string node, WorkerId worker_id) {
  const std::lock_guard lock(vacated_mutex_);
  const std::size_t index = vacated_.empty() ? used_.load() : vacated_.back();
  WorkerSlot& slot = slots_.at(index);
  slot.channel = Channel::over(std::move(link),
                               {std::move(node), std::move(arena), function_table_,
                                [this](Call& call) { requeue(call); }, is_shared_, lifetimes_});
  ++worker_count_;
  lifetimes_->on_added(Clock::now());
  slot.worker_id = worker_id;
  slot.wanted_back = false;
  slot.state = State::idle;
  if (vacated_.empty()) {
    ++used_;
  } else {
    vacated_.pop_back();
  }
  if (!queue_.empty()) progress_thread_->wake();
  return index;
}

void Dispatcher::confirm_recall(std::size_t index, CallRange range,
                                std::optional<std::string> batch_results) {
  slots_[index].channel->inflight().confirm_recall(range, std::move(batch_results));
}

Dispatcher::Removed Dispatcher::remove_worker(std::size_t index, bool is_fenced) {
  WorkerSlot& slot = slots_[index];
  slot.wanted_back = true;
  slot.channel->interrupt();
  while (!slot.take() && !slot.take(State::broken)) std::this_thread::sleep_for(50us);

  Removed removed{slot.channel->node(), slot.channel->close(is_fenced)};
  --worker_count_;
  lifetimes_->on_lost(Clock::now());
  slot.channel.reset();
  slot.reserved &= WorkerSlot::kForGroup;
  slot.state = State::empty;
  {
    const std::lock_guard lock(vacated_mutex_);
    vacated_.push_back(index);
  }
  progress_thread_->wake();
  return removed;
}

}  // namespace fallow::client
