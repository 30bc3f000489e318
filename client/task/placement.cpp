#include "client/task/placement.hpp"

#include "common/base/fail.hpp"

namespace fallow::client {
namespace {

using Phase = GraphTask::State;

/// How many nodes may read from one holder at once. Each copy then serves others, as in a tree.
constexpr unsigned kFanOut = 2;
/// What a transfer is taken to cost: a gigabyte a second.
constexpr Duration kPerByte = 1ns;
/// How long an actor waits for a worker of its own while the lease is still growing.
constexpr Duration kActorWaitsFor = 2s;
/// A suspended task may lose its worker to another task's crash, or to that of its own child.
constexpr int kMostInnocentLosses = 3;
/// Bounds a search that follows every stored result.
constexpr std::size_t kMostSiblings = 64;

bool allows_repeats(const CallOptions& options) {
  return options.repeatable || options.retries > 0;
}

bool can_repeat(const GraphTask& task) {
  return task.kind == TaskKind::task && allows_repeats(task.code->options);
}

}  // namespace

bool Placement::is_present(PeerId worker) const {
  const auto found = workers_.find(worker);
  return found != workers_.end() && !found->second.gone;
}

TaskId Placement::submit(detail::TaskSpec spec, TaskId creator) {
  const TaskKind kind = spec.kind;
  if (settings_.has_passing_workers && kind == TaskKind::actor)
    fail(ErrorCode::invalid_argument,
         "an actor needs a worker that stays. Leave out max_tasks_per_child");
  if (spec.code && (spec.code->options.timeout < 0s || spec.code->options.retries < 0))
    fail(ErrorCode::invalid_argument, "timeout and retries must not be negative");
  const TaskId actor = kind == TaskKind::method ? spec.inputs.at(0) : 0;
  if (actor != 0) actors_.check_caller(actor, creator);
  auto code = kind == TaskKind::actor ? spec.code : nullptr;
  const TaskId id = graph_.add(std::move(spec), actor, creator);
  if (code) actors_.add(id, std::move(code));
  if (actor != 0) actors_.add_call(id);
  if (creator != 0) suspensions_.add_child(id);
  return id;
}

// Workers.

void Placement::add_worker(PeerId worker, const std::string& node, bool reads_client) {
  std::shared_ptr<Node>& own = nodes_[node];
  if (!own) own = std::make_shared<Node>();
  ++own->workers;
  ++present_;
  actors_.add_worker(worker);
  workers_.emplace(worker, Worker{own, reads_client || settings_.has_passing_workers});
}

void Placement::remove_worker(PeerId id, const Error& cause) {
  // The cause of a reclaim ends with advice that is only for calls.
  const Error why(cause.code(),
                  cause.code() == ErrorCode::reclaimed ? "its cores were reclaimed" : cause.what());
  Worker& worker = workers_.at(id);
  worker.was_crowded = why.code() == ErrorCode::out_of_memory && graph_.bytes_at(id) > 0;
  graph_.remove_peer(id);
  set_paused(id, false);
  actors_.remove_worker(id, why);
  worker.gone = Error(why.code(), why.what());
  --present_;
  for (const TaskId task : suspensions_.waiting_on(id)) abandon(task, why);
  queued_ -= worker.assigned.size() + std::exchange(worker.drops, {}).size();
  for (const TaskId task : std::exchange(worker.assigned, {})) {
    if (graph_.find_in(task, Phase::assigned) != nullptr) graph_.schedule(task, true);
  }
  if (--worker.node->workers == 0) {
    ready_.insert(ready_.begin(), worker.node->ready.begin(), worker.node->ready.end());
    worker.node->ready.clear();
    std::erase_if(nodes_, [](const auto& entry) { return entry.second->workers == 0; });
  }
  forget_if_gone(id);
}

void Placement::forget_if_gone(PeerId worker) {
  const auto found = workers_.find(worker);
  if (found->second.gone && found->second.orders == 0) workers_.erase(found);
}

void Placement::refuse(const Error& why) {
  const FailurePtr failure = failure_of(why);
  for (std::deque<Queued>* queue : {&ready_, &ready_actors_}) {
    queued_ -= queue->size();
    for (const Queued& queued : std::exchange(*queue, {})) {
      if (graph_.find_in(queued.id, Phase::ready) != nullptr) graph_.fail(queued.id, failure);
    }
  }
}

// Paused workers.

void Placement::set_paused(PeerId worker, bool is_paused) {
  if (is_paused) paused_.insert(worker);
  if (!is_paused && paused_.erase(worker) > 0) release_held_up();
}

std::optional<PeerId> Placement::running_holder(const StoredResult& stored) const {
  const auto found = std::ranges::find_if(
      stored.holders, [this](PeerId holder) { return !paused_.contains(holder); });
  return found == stored.holders.end() ? std::nullopt : std::optional(*found);
}

bool Placement::await_if_paused(TaskId id) {
  const StoredResult* stored = graph_.at(id).stored.get();
  if (stored == nullptr || running_holder(*stored)) return false;
  awaited_.insert(id);
  return true;
}

bool Placement::hold_up_if_paused(TaskId id, GraphTask& task) {
  if (paused_.empty() || task.is_only_waiting ||
      std::ranges::count_if(task.inputs, [this](TaskId input) { return await_if_paused(input); }) ==
          0)
    return false;
  unplace_if_actor(id);
  task.state = Phase::waiting;
  held_up_.push_back(id);
  return true;
}

void Placement::drop_awaited_objects(PeerId holder) {
  for (const TaskId id : awaited_) {
    if (graph_.find(id) != nullptr) graph_.remove_copy(id, holder);
  }
  release_held_up();
}

void Placement::release_held_up() {
  awaited_.clear();
  for (const TaskId id : std::exchange(held_up_, {})) {
    if (graph_.find_in(id, Phase::waiting) != nullptr) graph_.schedule(id, true);
  }
}

// Queues.

void Placement::update(Time now) {
  Graph::Effects& effects = graph_.effects();
  while (!effects.ready.empty() || !effects.actors_to_advance.empty() ||
         !effects.actors_to_drop.empty()) {
    for (const Graph::Ready& ready : effects.ready) enqueue(ready, now);
    effects.ready.clear();
    for (const TaskId actor : std::exchange(effects.actors_to_advance, {})) {
      if (const auto next = actors_.advance(actor)) assign(next->first, workers_.at(next->second));
    }
    for (const TaskId actor : std::exchange(effects.actors_to_drop, {})) drop_actor(actor);
  }
}

void Placement::enqueue(const Graph::Ready& ready, Time now) {
  const GraphTask* task = graph_.find_in(ready.id, Phase::ready);
  if (task == nullptr) return;
  if (task->kind == TaskKind::method)
    return graph_.effects().actors_to_advance.push_back(task->parent);
  if (task->kind == TaskKind::resume) return;  // Its worker looks for it.
  if (task->kind == TaskKind::task && task->creator != 0) suspensions_.on_ready(ready.id);
  Node* home = task->kind == TaskKind::task ? home_of(*task) : nullptr;
  std::deque<Queued>& general = task->kind == TaskKind::actor ? ready_actors_ : ready_;
  std::deque<Queued>& queue = home != nullptr ? home->ready : general;
  ready.is_urgent ? queue.push_front({ready.id, now}) : queue.push_back({ready.id, now});
  ++queued_;
}

/// The node that has most of its input, unless no node has any.
Placement::Node* Placement::home_of(const GraphTask& task) {
  std::map<Node*, Bytes> shares;
  Node* home = nullptr;
  Bytes most = 0;
  for (const TaskId input : task.inputs) {
    const StoredResult* stored = graph_.at(input).stored.get();
    for (const PeerId holder :
         stored != nullptr ? std::span(stored->holders) : std::span<const PeerId>()) {
      if (holder == kClientPeer) continue;
      Node* node = workers_.at(holder).node.get();
      const Bytes share = shares[node] += stored->size;
      if (share > most) std::tie(home, most) = std::pair(node, share);
    }
  }
  return home;
}

void Placement::assign(TaskId id, Worker& worker) {
  GraphTask& task = graph_.at(id);
  task.state = Phase::assigned;
  task.staged = 0;
  worker.assigned.push_back(id);
  ++queued_;
}

/// From its back.
void Placement::trim_outdated(std::deque<Queued>& queue) {
  for (; !queue.empty() && graph_.find_in(queue.back().id, Phase::ready) == nullptr; --queued_)
    queue.pop_back();
}

/// For a worker on which a task is suspended.
bool Placement::claim_above(PeerId id, Worker& worker, Time now) {
  TaskId next = suspensions_.find_resume(id, is_stuck_);
  if (next == 0 && !actors_.is_for_actors(id)) next = suspensions_.take_descendant(id);
  if (next != 0) assign(next, worker);
  // Each is in this queue too, from which no worker may take for a long while.
  trim_outdated(ready_);
  const GraphTask* actor = ready_actors_.empty() ? nullptr : graph_.find(ready_actors_.front().id);
  const bool has_claimed =
      next != 0 || (actor != nullptr && actor->creator != 0 && claim_actor(id, worker, now)) ||
      (is_stuck_ && claim(id, worker, now));
  if (has_claimed) is_stuck_ = false;
  return has_claimed;
}

bool Placement::claim(PeerId id, Worker& worker, Time now) {
  if (claim_actor(id, worker, now)) return true;
  if (actors_.is_for_actors(id)) return false;
  return claim_front(worker.node->ready, worker) ||
         (!should_hold_back(id, worker) && claim_front(ready_, worker)) ||
         (worker.orders == 0 && steal(id, worker, now));
}

bool Placement::claim_front(std::deque<Queued>& queue, Worker& worker) {
  while (!queue.empty()) {
    const TaskId id = queue.front().id;
    queue.pop_front();
    --queued_;
    if (graph_.find_in(id, Phase::ready) == nullptr) continue;
    assign(id, worker);
    return true;
  }
  return false;
}

/// A worker that is short of memory starts no producer while a consumer is about to free some.
bool Placement::should_hold_back(PeerId id, const Worker& worker) {
  if (freeing_ == 0 || ready_.empty() || graph_.bytes_at(id) < worker.budget / 4 * 3) return false;
  const GraphTask* first = graph_.find_in(ready_.front().id, Phase::ready);
  return first != nullptr && !first->dependents.empty();
}

/// Takes a task from the node that has its input, once it has waited for as long as moving takes.
bool Placement::steal(PeerId id, Worker& worker, Time now) {
  for (const auto& [name, node] : nodes_) {
    std::deque<Queued>& queue = node->ready;
    trim_outdated(queue);
    if (queue.empty()) continue;
    Time due = queue.back().since;
    for (const TaskId input : graph_.at(queue.back().id).inputs) {
      const StoredResult* stored = graph_.at(input).stored.get();
      if (stored != nullptr && !find_near(*stored, id))
        due += static_cast<Duration::rep>(stored->size) * kPerByte;
    }
    if (due > now) {
      deadline_ = std::min(deadline_, due);
      continue;
    }
    assign(queue.back().id, worker);
    queue.pop_back();
    --queued_;
    return true;
  }
  return false;
}

/// Has the next thing made that its first consumer waits for, so that it need not be kept for long.
void Placement::hurry_siblings(TaskId id) {
  const std::vector<TaskId>& dependents = graph_.at(id).dependents;
  std::vector<TaskId> unseen(dependents.begin(), dependents.begin() + (dependents.empty() ? 0 : 1));
  for (std::size_t seen = 0; !unseen.empty() && seen < kMostSiblings; ++seen) {
    const TaskId next = unseen.back();
    unseen.pop_back();
    const GraphTask* task = graph_.find(next);
    if (task == nullptr) continue;
    if (task->state == Phase::ready && task->kind == TaskKind::task)
      return graph_.effects().ready.push_back({next, true});
    if (task->state == Phase::waiting && task->inputs.size() <= kMostSiblings)
      unseen.insert(unseen.end(), task->inputs.rbegin(), task->inputs.rend());
  }
}

// Orders.

std::optional<PeerId> Placement::find_near(const StoredResult& stored, PeerId id) const {
  const Worker& worker = workers_.at(id);
  if (stored.is_at(id)) return id;
  for (const PeerId holder : stored.holders) {
    if (paused_.contains(holder)) continue;
    if (holder == kClientPeer ? worker.reads_client : workers_.at(holder).node == worker.node)
      return holder;
  }
  return {};
}

/// Counts the inputs that the worker's node has. Gives the next if that can be fetched, or else 0.
TaskId Placement::stage(GraphTask& task, PeerId worker) {
  const auto is_here = [&](TaskId id) {
    const GraphTask& input = graph_.at(id);
    return input.state == Phase::done &&
           (!input.stored || task.is_only_waiting || find_near(*input.stored, worker));
  };
  // Those that were seen earlier may have been lost since.
  auto lacking = std::find_if_not(task.inputs.begin() + task.staged, task.inputs.end(), is_here);
  if (lacking == task.inputs.end() && task.staged > 0)
    lacking = std::ranges::find_if_not(task.inputs, is_here);
  task.staged = static_cast<std::uint32_t>(lacking - task.inputs.begin());
  return lacking != task.inputs.end() && graph_.at(*lacking).state == Phase::done ? *lacking : 0;
}

std::optional<WorkOrder> Placement::next(PeerId id, Time now) {
  Worker& worker = workers_.at(id);
  const bool is_above = suspensions_.has_any_on(id);
  if (is_above && worker.orders > 0) return {};
  for (update(now); has_work() && worker.pulls == 0; update(now)) {
    if (!worker.drops.empty()) {
      WorkOrder order = std::move(worker.drops.back());
      worker.drops.pop_back();
      --queued_;
      ++worker.orders;
      return order;
    }
    if (worker.assigned.empty() &&
        !(is_above ? claim_above(id, worker, now) : claim(id, worker, now)))
      break;
    const TaskId task_id = worker.assigned.front();
    GraphTask* task = graph_.find_in(task_id, Phase::assigned);
    if (task != nullptr && hold_up_if_paused(task_id, *task)) task = nullptr;
    if (const TaskId input = task != nullptr ? stage(*task, id) : 0; input != 0)
      return pull(id, worker, task_id, input);
    worker.assigned.pop_front();
    --queued_;
    if (task == nullptr) continue;
    if (task->staged == task->inputs.size()) return start(id, task_id);
    unplace_if_actor(task_id);
    graph_.schedule(task_id, true);
  }
  return {};
}

std::optional<WorkOrder> Placement::pull(PeerId id, Worker& worker, TaskId task, TaskId input) {
  const StoredResult& stored = *graph_.at(input).stored;
  if (worker.node->pulling.contains(stored.object)) return {};
  const auto load_of = [this](PeerId holder) {
    const auto found = pulls_from_.find(holder);
    if (paused_.contains(holder)) return std::pair(kFanOut, false);
    return std::pair(found == pulls_from_.end() ? 0 : found->second, holder == kClientPeer);
  };
  const PeerId source = std::ranges::min(stored.holders, {}, load_of);
  if (load_of(source).first >= kFanOut) return {};
  ++pulls_from_[source];
  worker.node->pulling.insert(stored.object);
  ++worker.pulls;
  ++worker.orders;
  return WorkOrder{.action = WorkOrder::Action::pull,
                   .worker = id,
                   .task = task,
                   .pulled = input,
                   .object = stored.object,
                   .source = source,
                   .code = task != 0 ? graph_.at(task).code : nullptr};
}

std::variant<std::monostate, PeerId, WorkOrder> Placement::locate(TaskId id, PeerId worker) {
  if (const auto near = find_near(*graph_.at(id).stored, worker)) return *near;
  if (auto order = pull(worker, workers_.at(worker), 0, id)) return std::move(*order);
  return {};
}

WorkOrder Placement::start(PeerId id, TaskId task_id) {
  GraphTask& task = graph_.at(task_id);
  task.state = Phase::running;
  const GraphTask& subject = task.kind == TaskKind::resume ? graph_.at(task.parent) : task;
  const bool frees_memory = std::ranges::any_of(task.inputs, [this](TaskId input_id) {
    const GraphTask& input = graph_.at(input_id);
    return input.stored && input.handles == 0 && input.consumers == 1;
  });
  freeing_ += frees_memory ? 1 : 0;
  ++workers_.at(id).orders;
  return {.worker = id,
          .task = task_id,
          .object = name_object(),
          .is_eager = subject.is_eager || !can_repeat(subject) || settings_.has_passing_workers ||
                      graph_.should_cut_lineage(subject),
          .is_above = suspensions_.has_any_on(id),
          .needs_room = task.was_crowded_out,
          .frees_memory = frees_memory,
          .is_repeat = subject.digest != 0,
          .code = task.code};
}

/// Returns the task that the order ran, or 0 if there is none that is still running.
TaskId Placement::close(const WorkOrder& order) {
  Worker& worker = workers_.at(order.worker);
  --worker.orders;
  freeing_ -= order.frees_memory ? 1 : 0;
  if (order.action == WorkOrder::Action::pull) {
    --worker.pulls;
    worker.node->pulling.erase(order.object);
    if (--pulls_from_.at(order.source) == 0) pulls_from_.erase(order.source);
  }
  const GraphTask* task =
      order.action == WorkOrder::Action::run ? graph_.find_in(order.task, Phase::running) : nullptr;
  if (task == nullptr) return 0;
  return task->kind == TaskKind::resume ? task->parent : order.task;
}

void Placement::on_value(const WorkOrder& order, std::string value, std::uint64_t digest) {
  if (const TaskId id = close(order)) {
    suspensions_.end(id, false);
    if (graph_.at(id).kind == TaskKind::actor && !is_present(order.worker)) {
      graph_.schedule(id, true);  // No call has used it, so it can be made again.
    } else if (graph_.check_digest(id, digest)) {
      log_if_actors(id, order, false);
      graph_.finish(id, std::move(value));
    }
  }
  forget_if_gone(order.worker);
}

void Placement::on_stored(const WorkOrder& order, const Stored& stored) {
  const PeerId holder = stored.holder;
  const TaskId id = close(order);
  const bool is_held = holder == kClientPeer || is_present(holder);
  if (holder != kClientPeer) workers_.at(holder).budget = stored.budget;
  if (id != 0) {
    suspensions_.end(id, false);
    hurry_siblings(id);
    if (!is_held) {
      graph_.schedule(id, true);
    } else if (graph_.check_digest(id, stored.digest)) {
      log_if_actors(id, order, false);
      graph_.finish(id, order.object, stored.size, holder);
    } else {
      graph_.effects().frees.emplace_back(holder, order.object);
    }
  } else if (is_held) {
    graph_.add_copy(order.pulled, order.object, holder);
  }
  forget_if_gone(order.worker);
}

void Placement::on_failure(const WorkOrder& order, const FailurePtr& failure) {
  const bool has_worker = is_present(order.worker);
  const TaskId id = close(order);
  if (id != 0 && id != order.task && !has_worker && failure->error) {
    abandon(id, workers_.at(order.worker).gone.value());
  } else if (id != 0 && workers_.at(order.worker).was_crowded && failure->error &&
             can_repeat(graph_.at(id)) && !std::exchange(graph_.at(id).was_crowded_out, true)) {
    graph_.schedule(id, true);
  } else if (id != 0) {
    suspensions_.end(id, false);
    const GraphTask& task = graph_.at(id);
    const FailurePtr loss = task.kind == TaskKind::method ? actors_.loss_of(task.parent) : nullptr;
    if (has_worker || !failure->error) log_if_actors(id, order, true);
    unplace_if_actor(id);
    graph_.fail(id, loss && failure->error ? loss : failure);
  } else if (order.action == WorkOrder::Action::pull && has_worker &&
             graph_.find_in(order.task, Phase::assigned) != nullptr) {
    graph_.fail(order.task, failure);
  }
  forget_if_gone(order.worker);
}

void Placement::on_returned(const WorkOrder& order, int failed_tries) {
  const TaskId id = close(order);
  Worker& worker = workers_.at(order.worker);
  if (order.action == WorkOrder::Action::drop_actor && !worker.gone) {
    worker.drops.push_back(order);
    ++queued_;
  } else if (id != 0 && id != order.task && worker.gone) {
    abandon(id, *worker.gone);
  } else if (id != 0) {
    GraphTask& task = graph_.at(order.task);
    task.failed_tries = failed_tries;
    unplace_if_actor(id);
    graph_.schedule(order.task, true);
  }
  forget_if_gone(order.worker);
}

bool Placement::drop_unreadable(TaskId input, PeerId holder, const Error& why) {
  if (holder == kClientPeer) return false;
  // One that is present was paused, and still has it.
  if (!is_present(holder) || why.code() == ErrorCode::reclaimed) return true;
  if (why.code() == ErrorCode::system || why.code() == ErrorCode::out_of_memory) return false;
  if (GraphTask* task = graph_.find(input)) {
    task->is_eager = true;  // The next try goes through the client, which both can reach.
    graph_.remove_copy(input, holder);
  }
  return true;
}

void Placement::on_unreadable(const WorkOrder& order, TaskId input, PeerId holder,
                              const Error& why) {
  const bool is_hopeless = !drop_unreadable(input, holder, why) && is_present(order.worker);
  const GraphTask* task = graph_.find(order.task);
  on_returned(order, task != nullptr ? task->failed_tries : 0);
  if (is_hopeless) graph_.fail(order.task, failure_of(why));
}

// Actors.

bool Placement::claim_actor(PeerId id, Worker& worker, Time now) {
  if (ready_actors_.empty() || worker.orders > 0) return false;
  const Time due = ready_actors_.front().since + kActorWaitsFor;
  if (actors_.count_on(id) > 0 && present_ < settings_.workers && due > now) {
    deadline_ = std::min(deadline_, due);
    return false;
  }
  if (!actors_.has_fewest(id) || !claim_front(ready_actors_, worker)) return false;
  actors_.place(worker.assigned.back(), id);
  return true;
}

void Placement::unplace_if_actor(TaskId id) {
  if (graph_.at(id).kind == TaskKind::actor) actors_.place(id, 0);
}

void Placement::log_if_actors(TaskId id, const WorkOrder& order, bool has_failed) {
  const GraphTask& task = graph_.at(id);
  // One that has been suspended has made tasks or called actors.
  if (task.kind != TaskKind::task)
    actors_.on_ran(id, has_failed, allows_repeats(task.code->options) && order.task == id);
}

void Placement::drop_actor(TaskId id) {
  suspensions_.release_kept_by(id);
  const auto [worker, code] = actors_.remove(id);
  if (worker == 0) return;
  workers_.at(worker).drops.push_back(
      {.action = WorkOrder::Action::drop_actor, .worker = worker, .task = id, .code = code});
  ++queued_;
}

void Placement::break_deadlocks() {
  while (const TaskId call = actors_.find_deadlocked_call(suspensions_)) {
    graph_.fail(call, failure_of({ErrorCode::invalid_argument,
                                  "an actor cannot take this call until its present one has ended, "
                                  "which waits for this one. Return the values to the script, and "
                                  "let that pass them on"}));
  }
}

// Tasks that wait for tasks.

void Placement::give_back_claims(Worker& worker) {
  queued_ -= std::erase_if(worker.assigned, [this](TaskId id) {
    const GraphTask* task = graph_.find_in(id, Phase::assigned);
    if (task == nullptr || task->kind != TaskKind::task) return task == nullptr;
    graph_.schedule(id, true);
    return true;
  });
}

TaskId Placement::on_suspended(const WorkOrder& order) {
  TaskId id = close(order);
  if (id != 0) {
    if (!suspensions_.has_any_on(order.worker)) give_back_claims(workers_.at(order.worker));
    suspensions_.begin(id, order.worker);
    if (const std::optional<Error>& gone = workers_.at(order.worker).gone)
      abandon(std::exchange(id, 0), *gone);
  }
  forget_if_gone(order.worker);
  return id;
}

bool Placement::can_restart_suspended(PeerId worker) {
  return std::ranges::all_of(suspensions_.stack_of(worker), [this](TaskId id) {
    const GraphTask* task = graph_.find_in(id, Phase::running);
    return task == nullptr || (can_repeat(*task) && !task->has_called_actor);
  });
}

/// Of a task that was suspended on a worker that has gone.
void Placement::abandon(TaskId id, const Error& why) {
  suspensions_.end(id, true);
  GraphTask* task = graph_.find_in(id, Phase::running);
  if (task == nullptr) return;
  if (task->kind == TaskKind::method) {
    const FailurePtr loss = actors_.loss_of(task->parent);
    return graph_.fail(
        id, loss ? loss
                 : failure_of(make_error(why.code(),
                                         "an actor's call that had made tasks cannot run again: {}",
                                         why.what())));
  }
  unplace_if_actor(id);
  if (task->has_called_actor) {
    return graph_.fail(
        id, failure_of(make_error(why.code(),
                                  "a task that had called an actor cannot run again, which would "
                                  "repeat those calls. Return the values, and pass them to the "
                                  "actor from the script: {}",
                                  why.what())));
  }
  const CallOptions& options = task->code->options;
  if (allows_repeats(options) &&
      (why.code() == ErrorCode::reclaimed ||
       task->failed_tries++ < std::max(options.retries, kMostInnocentLosses)))
    return graph_.schedule(id, true);
  graph_.fail(id, failure_of(make_error(why.code(), "a task that had made tasks has failed: {}",
                                        why.what())));
}

}  // namespace fallow::client
