#include "client/task/task_runner.hpp"

#include "common/base/affinity.hpp"
#include "common/base/process.hpp"

namespace fallow::client {
namespace {

/// The runner's thread leaves the graph to callers that come at least this often.
constexpr Duration kVisitedWithin = 1ms;
/// A worker that has other calls than the graph's does not say when it is free.
constexpr Duration kShortestPoll = 50us;
constexpr Duration kLongestPoll = 10ms;
/// Linux gives a poller as much time as the task with which it shares a core, whatever it yields.
constexpr Duration kLongYieldWithoutCore = 15us;
/// A caller that only submits looks for replies once in so many.
constexpr std::size_t kSubmitsPerPoll = 8;

/// A call may name an object of an earlier lease, which must not be taken for another.
Placement::Settings with_own_names(Placement::Settings settings) {
  static std::atomic<ObjectId> graphs{0};
  settings.last_object = graphs++ << 44;
  return settings;
}

}  // namespace

TaskRunner::TaskRunner(Dispatcher& dispatcher, Settings settings)
    : dispatcher_(dispatcher),
      expect_timeout_(std::move(settings.expect_timeout)),
      own_cpus_(allowed_cpus().size()),
      objects_(std::move(settings.transports)),
      placement_(with_own_names(settings.placement)),
      thread_(start_thread("fallow-graph", [this] { run(); })) {}

TaskRunner::~TaskRunner() { close(); }

void TaskRunner::close() {
  Lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return;
  bell_.notify_one();
  announce();
  lock.unlock();
  thread_.join();
  objects_.close();
}

TaskRunner::Lock TaskRunner::enter() {
  if (fork_guard_.is_inherited())
    fail(ErrorCode::invalid_argument, "a forked child cannot use its parent's tasks");
  return Lock(mutex_);
}

bool TaskRunner::needs_lease() {
  const Lock lock(mutex_);
  return std::exchange(was_used_, false) || graph().unfinished() > 0 ||
         graph().depends_on_workers() || !placement_.actors().empty();
}

// Driving.

void TaskRunner::take_completions() {
  completions_->take(tags_);
  for (const std::uint64_t tag : tags_) {
    if (tag == 0) continue;
    GraphCall& call = calls_[tag - 1];
    const auto worker = workers_.find(call.worker());
    if (worker != workers_.end() && --worker->second.calls == 0 && worker->second.is_neighbour)
      --busy_neighbours_;
    call.report(placement_, objects_.store(), dispatcher_.function_table().names().size());
    call.clear();
    spare_calls_.push_back(tag);
  }
}

/// Returns whether the worker has taken a call.
bool TaskRunner::offer_to(PeerId peer, Worker& worker, Time now, bool& is_blocked) {
  const std::size_t before = worker.calls;
  const auto next = [&]() -> Call* {
    std::optional<WorkOrder> order = placement_.next(peer, now);
    if (!order) return nullptr;
    if (const Duration timeout = order->code->options.timeout; timeout > 0s)
      expect_timeout_(timeout);
    if (spare_calls_.empty()) {
      calls_.emplace_back();
      spare_calls_.push_back(calls_.size());
    }
    const std::uint64_t tag = spare_calls_.back();
    spare_calls_.pop_back();
    Call& call = calls_[tag - 1].prepare(std::move(*order), placement_);
    call.completion.subscribe(completions_, tag);
    if (worker.calls++ == 0 && worker.is_neighbour) ++busy_neighbours_;
    return &call;
  };
  const bool was_asked =
      dispatcher_.offer(worker.endpoint->worker_slot, worker.endpoint->worker_id, std::ref(next));
  if (!was_asked && before == 0) is_blocked = true;
  return worker.calls > before;
}

/// Returns whether a worker that has none of our calls could not be asked.
bool TaskRunner::offer_to_all(Time now) {
  bool is_blocked = workers_.empty();
  // Idle workers first, and one call at a time, so that none waits behind another for nothing.
  for (bool is_first = true, goes_on = true; goes_on && placement_.has_work(); is_first = false) {
    goes_on = is_first;
    for (auto& [peer, worker] : workers_) {
      if (!placement_.has_work()) break;
      if ((is_first && worker.calls > 0) || !offer_to(peer, worker, now, is_blocked)) continue;
      goes_on = true;
      poll_every_ = {};
    }
  }
  return is_blocked;
}

void TaskRunner::dispatch() {
  const Time now = Clock::now();
  placement_.update(now);
  const bool is_blocked = offer_to_all(now);
  Time wake_at = placement_.take_deadline();
  if (!placement_.suspensions().empty() && !is_blocked && wake_at == Time::max() &&
      spare_calls_.size() == calls_.size()) {
    placement_.break_deadlocks();
    placement_.set_stuck(true);
    offer_to_all(now);
    placement_.set_stuck(false);
    wake_at = placement_.take_deadline();
  }
  if (workers_.empty() && placement_.has_work()) {
    if (const auto why = dispatcher_.refusal_of_repeatable()) placement_.refuse(*why);
  }
  if (placement_.actors().take_moved()) reserve_for_actors();
  answer_wants();
  send_frees();

  is_backlogged_ = placement_.has_work();
  if (is_blocked && is_backlogged_) {
    poll_every_ = std::clamp(2 * poll_every_, kShortestPoll, kLongestPoll);
    wake_at = std::min(wake_at, now + poll_every_);
  }
  if (std::exchange(wake_at_, wake_at) > wake_at && is_driven_) completions_->put(0);
}

void TaskRunner::reserve_for_actors() {
  for (auto& [peer, worker] : workers_) {
    const bool is_for_actors = placement_.actors().is_for_actors(peer);
    if (std::exchange(worker.is_for_actors, is_for_actors) != is_for_actors)
      dispatcher_.reserve(worker.endpoint->worker_slot, is_for_actors, WorkerSlot::kForActors);
  }
}

void TaskRunner::answer_wants() {
  if (wants_.empty()) return;
  std::erase_if(wants_, [this](const auto& entry) {
    const auto& [peer, want] = entry;
    const GraphTask* task = graph().find(want.task);
    wire::ObjectAt answer;
    if (task != nullptr && task->stored && task->stored->object == want.object) {
      auto place = placement_.locate(want.task, peer);
      if (place.index() == 0) return false;
      auto* pull = std::get_if<WorkOrder>(&place);
      answer = {true, pull != nullptr ? pull->source : std::get<PeerId>(place), pull != nullptr};
      if (pull != nullptr) workers_.at(peer).pull = std::move(*pull);
    }
    workers_.at(peer).endpoint->deliver(answer);
    return true;
  });
}

void TaskRunner::end_pull(PeerId peer, bool has_succeeded) {
  const std::optional<WorkOrder> order = std::exchange(workers_.at(peer).pull, std::nullopt);
  if (!order) return;
  has_succeeded ? placement_.on_pulled(*order) : placement_.on_returned(*order, 0);
}

void TaskRunner::send_frees() {
  auto& frees = graph().effects().frees;
  std::ranges::sort(frees);
  wire::Free signal;
  for (auto next = frees.begin(); next != frees.end();) {
    const auto [peer, object] = *next++;
    if (peer == kClientPeer) objects_.store().remove(object);
    if (!workers_.contains(peer)) continue;
    signal.objects.push_back(object);
    if (next == frees.end() || next->first != peer || signal.objects.size() == wire::Free::kMost)
      workers_.at(peer).endpoint->deliver(std::exchange(signal, {}));
  }
  frees.clear();
}

/// Follows a change that no completion has brought.
void TaskRunner::announce() {
  changed_.notify_all();
  if (is_driven_) completions_->put(0);
  rouse();
}

void TaskRunner::rouse() {
  if (std::exchange(is_asleep_, false)) bell_.notify_one();
}

void TaskRunner::drive(Lock& lock, Time deadline) {
  is_driven_ = true;
  const Time until = std::min(deadline, wake_at_);
  const bool lacks_core = busy_neighbours_ >= own_cpus_;
  lock.unlock();
  dispatcher_.await(*completions_, until,
                    lacks_core ? kLongYieldWithoutCore : SpinBackoff::kLongYield);
  lock.lock();
  is_driven_ = false;
  take_completions();
  dispatch();
  changed_.notify_all();
}

template <class Condition>
bool TaskRunner::wait_until(Lock& lock, Duration limit, const Condition& condition) {
  if (condition()) return true;
  const Time deadline = limit >= kForever ? Time::max() : Clock::now() + limit;
  // The runner's thread would only hand each result over.
  if (++waiters_ == 1 && is_driven_) completions_->put(0);
  bool holds = false;
  do {
    if (is_backlogged_ || !graph().effects().ready.empty()) dispatch();
    if (is_driven_) {
      changed_.wait_until(lock, std::min(deadline, Clock::now() + 1h));
    } else {
      drive(lock, deadline);
    }
    holds = condition();
  } while (!holds && (deadline == Time::max() || Clock::now() < deadline));
  --waiters_;
  was_visited_ = true;
  rouse();
  return holds;
}

void TaskRunner::run() {
  for (Lock lock(mutex_); !is_closed_;) {
    if (std::exchange(was_visited_, false)) {
      bell_.wait_for(lock, kVisitedWithin);
      continue;
    }
    if (waiters_ == 0) dispatch();
    if (waiters_ > 0 || (spare_calls_.size() == calls_.size() && !placement_.has_work())) {
      is_asleep_ = true;
      bell_.wait(lock);
    } else {
      drive(lock, Time::max());
    }
  }
}

// The caller.

TaskId TaskRunner::submit(detail::TaskSpec spec) {
  const Lock lock = enter();
  const TaskId id = placement_.submit(std::move(spec));
  was_used_ = was_visited_ = true;
  const bool polls = ++submitted_ % kSubmitsPerPoll == 0;
  if (polls && !is_driven_) {
    dispatcher_.serve_all();
    take_completions();
    changed_.notify_all();
  }
  if (polls || !is_backlogged_) dispatch();
  rouse();
  return id;
}

TaskId TaskRunner::promise() {
  const Lock lock = enter();
  return placement_.submit({.kind = TaskKind::value});
}

TaskId TaskRunner::put(std::size_t size, const detail::Fill& fill) {
  const TaskId id = promise();
  try {
    fulfil(id, size, fill);
  } catch (...) {
    cancel(id);
    release(id);
    throw;
  }
  return id;
}

void TaskRunner::fulfil(TaskId id, std::size_t size, const detail::Fill& fill) {
  const bool is_large = objects_.store().should_keep(size);
  std::string small(is_large ? 0 : size, '\0');
  ObjectStore::Draft draft = is_large ? objects_.store().draft(size) : ObjectStore::Draft();
  fill(is_large ? draft.memory.bytes() : std::as_writable_bytes(std::span(small)));
  const Lock lock = enter();
  if (graph().at(id).is_finished()) return;
  if (is_large) {
    const ObjectId object = placement_.name_object();
    objects_.store().add(object, std::move(draft), size);
    graph().finish(id, object, size, kClientPeer);
  } else {
    graph().finish(id, std::move(small));
  }
  dispatch();
  announce();
}

void TaskRunner::reject(TaskId id, detail::TaskFailure failure) {
  const Lock lock = enter();
  graph().fail(id, std::make_shared<detail::TaskFailure>(std::move(failure)));
  dispatch();
  announce();
}

void TaskRunner::release(TaskId id) noexcept {
  if (fork_guard_.is_inherited()) return;
  const Lock lock(mutex_);
  graph().release(id);
  const Graph::Effects& effects = graph().effects();
  if (effects.frees.empty() && effects.actors_to_drop.empty()) return;
  dispatch();
  rouse();
}

bool TaskRunner::cancel(TaskId id) {
  const Lock lock = enter();
  const bool is_cancelled = graph().cancel(id);
  dispatch();
  announce();
  return is_cancelled;
}

void TaskRunner::cancel_all() {
  const Lock lock = enter();
  const auto is_callers = [](const GraphTask& task) {
    return !task.has_ended && task.creator == 0;
  };
  for (const TaskId id : graph().find_all(is_callers)) {
    if (graph().find(id) != nullptr) graph().cancel(id);
  }
  dispatch();
  announce();
}

detail::TaskStatus TaskRunner::status(TaskId id) {
  const Lock lock = enter();
  return status_of(graph().at(id));
}

bool TaskRunner::wait(TaskId id, Duration limit) {
  Lock lock = enter();
  const GraphTask& task = graph().at(id);
  return wait_until(lock, limit, [&] { return task.has_ended; });
}

bool TaskRunner::wait_for_all(Duration limit) {
  Lock lock = enter();
  return wait_until(lock, limit, [this] { return graph().unfinished() == 0; });
}

void TaskRunner::watch(TaskId id) {
  const Lock lock = enter();
  GraphTask& task = graph().at(id);
  task.is_watched = true;
  if (!task.has_ended) return;
  graph().effects().ended.push_back(id);
  announce();
}

std::vector<TaskId> TaskRunner::collect(Duration limit) {
  Lock lock = enter();
  wait_until(lock, limit, [this] { return !graph().effects().ended.empty(); });
  return std::exchange(graph().effects().ended, {});
}

detail::SharedName TaskRunner::name_of(TaskId id) {
  const Lock lock = enter();
  const StoredResult* stored = graph().at(id).stored.get();
  return stored != nullptr ? detail::SharedName{id, stored->object, stored->size}
                           : detail::SharedName();
}

std::vector<TaskId> TaskRunner::find_unused() {
  const Lock lock = enter();
  const std::vector<TaskId> unused = graph().find_all([](const GraphTask& task) {
    const bool is_away =
        task.stored ? !task.stored->is_at(kClientPeer) : task.state == GraphTask::State::lost;
    return is_away && task.handles > 0 && !task.was_used;
  });
  for (const TaskId id : unused) ++graph().at(id).handles;
  return unused;
}

bool TaskRunner::save(TaskId id, Duration limit) {
  Lock lock = enter();
  return save(lock, id, limit);
}

bool TaskRunner::save(Lock& lock, TaskId id, Duration limit) {
  const GraphTask& task = graph().at(id);
  const auto is_settled = [&] {
    graph().demand(id);
    return task.is_finished() && !placement_.await_if_paused(id);
  };
  while (wait_until(lock, limit, is_settled)) {
    if (!task.stored || task.stored->is_at(kClientPeer)) return true;
    const ObjectId object = task.stored->object;
    const PeerId holder = placement_.running_holder(*task.stored).value();
    lock.unlock();
    try {
      objects_.reader().copy(holder, object, objects_.store());
      lock.lock();
      graph().add_copy(id, object, kClientPeer);
      if (task.stored) graph().observe(id);
    } catch (const Error& why) {
      lock.lock();
      if (!placement_.drop_unreadable(id, holder, why)) throw;
    }
    send_frees();
  }
  return false;
}

std::optional<detail::Value> TaskRunner::get(TaskId id, Duration limit) {
  Lock lock = enter();
  if (!save(lock, id, limit)) return {};
  const GraphTask& task = graph().at(id);
  if (task.failure) graph().mark_as_read(task.failure);
  if (task.failure && task.failure->error) std::rethrow_exception(task.failure->error);
  if (task.stored) {
    const auto memory =
        std::make_shared<Mapping>(map_object(objects_.store().open(task.stored->object)));
    return detail::Value{memory->bytes(), memory, false, true};
  }
  const ByteView bytes = message::as_bytes(task.failure ? task.failure->raised : task.value);
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  return detail::Value{*copy, copy, task.failure != nullptr};
}

// The control loop.

void TaskRunner::add(const EndpointPtr& worker) {
  const Lock lock(mutex_);
  const PeerId peer = peers_[worker->worker_id] = ++last_peer_;
  const bool is_neighbour = transport::find(worker->channel).shares_memory;
  workers_[peer] = {worker, is_neighbour};
  objects_.add(peer, worker);
  placement_.add_worker(peer, worker->node, is_neighbour);
  announce();
}

void TaskRunner::remove(const EndpointPtr& worker, const Error& why) {
  const Lock lock(mutex_);
  const PeerId peer = peers_.extract(worker->worker_id).mapped();
  end_pull(peer, false);
  wants_.erase(peer);
  const Worker gone = std::move(workers_.extract(peer).mapped());
  if (gone.calls > 0 && gone.is_neighbour) --busy_neighbours_;
  placement_.remove_worker(peer, why);
  objects_.remove(peer, why);
  answer_wants();
  announce();
}

void TaskRunner::on_signal(const EndpointPtr& worker, const wire::WorkerSignal& signal) {
  const Lock lock(mutex_);
  const PeerId peer = peers_.at(worker->worker_id);
  if (const auto* want = std::get_if<wire::WantObject>(&signal)) {
    wants_[peer] = *want;
  } else if (const auto* pulled = std::get_if<wire::Pulled>(&signal)) {
    end_pull(peer, pulled->has_succeeded);
  } else {
    return objects_.on_signal(peer, signal);
  }
  answer_wants();
  announce();
}

KeptState TaskRunner::kept_by(const EndpointPtr& worker) {
  const Lock lock(mutex_);
  const PeerId peer = peers_.at(worker->worker_id);
  return {graph().bytes_at(peer) > 0 || placement_.suspensions().has_any_on(peer),
          placement_.actors().count_on(peer) > 0 || !placement_.can_restart_suspended(peer),
          placement_.has_work() || placement_.awaits_paused()};
}

void TaskRunner::set_paused(const EndpointPtr& worker, bool is_paused) {
  const Lock lock(mutex_);
  placement_.set_paused(peers_.at(worker->worker_id), is_paused);
  objects_.set_paused(peers_.at(worker->worker_id), is_paused);
  announce();
}

void TaskRunner::drop_awaited_objects(const EndpointPtr& worker) {
  const Lock lock(mutex_);
  if (!placement_.awaits_paused()) return;
  placement_.drop_awaited_objects(peers_.at(worker->worker_id));
  announce();
}

void TaskRunner::end(const Error& why) {
  const Lock lock(mutex_);
  graph().end(why);
  for (const std::string& failure : graph().take_unread_failures()) {
    const std::string line = fmt::format("fallow: nothing has read the result of {}\n", failure);
    (void)std::fputs(line.c_str(), stderr);
  }
  announce();
}

}  // namespace fallow::client
