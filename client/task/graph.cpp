#include "client/task/graph.hpp"

#include <atomic>

#include "client/call/checkpoints.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::client {
namespace {

using TaskState = GraphTask::State;

Bytes cost_at_client(const GraphTask& task) {
  Bytes cost = sizeof task + task.arguments.size() + task.inputs.size() * sizeof(TaskId) +
               task.value.size() + (task.stored ? task.stored->size : 0);
  if (!task.code) return cost;
  for (const detail::BorrowedSpan& span : task.code->borrowed_spans)
    cost += span.bytes.size() / static_cast<std::size_t>(task.code.use_count());
  return cost;
}

std::string describe(const detail::TaskCode& code) {
  return code.name.empty() ? "a task" : quote(code.name);
}

std::string describe(const detail::TaskFailure& failure) {
  try {
    if (failure.error) std::rethrow_exception(failure.error);
  } catch (const std::exception& why) {
    return why.what();
  }
  return failure.summary;
}

const FailurePtr& cancellation() {
  static const auto* failure = new FailurePtr(
      failure_of({ErrorCode::cancelled,
                  "the task, or one that it depends on, was cancelled before it started"}));
  return *failure;
}

}  // namespace

FailurePtr failure_of(const Error& error) {
  return std::make_shared<detail::TaskFailure>(std::make_exception_ptr(error));
}

GraphTask& Graph::at(TaskId id) {
  if (GraphTask* task = find(id)) return *task;
  fallow::fail(ErrorCode::invalid_argument,
               "a Ref or an actor has been used after the task that had it has ended");
}

TaskId Graph::add(detail::TaskSpec spec, TaskId parent, TaskId creator) {
  for (const TaskId input : spec.inputs) at(input);
  if (unused_.empty()) {
    unused_.push_back(static_cast<std::uint32_t>(tasks_.size()));
    tasks_.emplace_back().generation = 1;
  }
  GraphTask& task = tasks_[unused_.back()];
  const TaskId id = TaskId{task.generation} << 32 | unused_.back();
  unused_.pop_back();
  task.kind = spec.kind;
  task.is_eager = spec.is_eager;
  task.is_lazy = spec.is_lazy;
  task.parent = parent;
  task.creator = creator;
  task.number = ++added_;
  task.handles = 1;
  if (creator != 0 && task.kind != TaskKind::resume) {
    static std::atomic<std::uint64_t> roots{0};  // Of all graphs.
    Place& above = places_[creator];
    if (above.key == 0) above.key = ++roots;
    places_[id].key =
        std::hash<std::string>()(fmt::format("{} {}", above.key, above.children++)) | 1;
  }
  set_recipe(id, task, std::move(spec));
  return id;
}

void Graph::begin_children_again(TaskId id) {
  if (const auto found = places_.find(id); found != places_.end()) found->second.children = 0;
}

std::uint64_t Graph::place_of(TaskId id) const {
  const auto found = places_.find(id);
  return found == places_.end() ? 0 : found->second.key;
}

void Graph::restart(TaskId id, detail::TaskSpec spec) { set_recipe(id, at(id), std::move(spec)); }

void Graph::set_recipe(TaskId id, GraphTask& task, detail::TaskSpec&& spec) {
  task.code = std::move(spec.code);
  task.arguments = std::move(spec.arguments);
  task.inputs = std::move(spec.inputs);
  task.state = TaskState::waiting;
  ++unfinished_;
  for (const TaskId input : task.inputs) {
    mark_as_lineage(at(input), false);
    ++at(input).consumers;
  }
  if (task.kind != TaskKind::value) schedule(id, false);
}

void Graph::set_checkpoints(TaskId id, std::shared_ptr<Checkpoints> checkpoints) {
  const GraphTask* task = find(id);
  if (task != nullptr && !task->is_finished()) checkpoints_[id] = std::move(checkpoints);
}

void Graph::release(TaskId id) {
  --at(id).handles;
  suspects_.push_back(id);
  collect_garbage();
}

// Running.

void Graph::schedule(TaskId id, bool is_urgent) {
  std::vector<TaskId> revived;
  for (;;) {
    GraphTask& task = at(id);
    task.state = TaskState::waiting;
    task.missing = 0;
    FailurePtr failure = end_;
    bool is_cancellation = false;
    for (const TaskId input_id : task.inputs) {
      GraphTask& input = at(input_id);
      if (input.state == TaskState::done) continue;
      if (input.state == TaskState::failed) {
        failure = input.failure;
        is_cancellation = input.was_cancelled;
        break;
      }
      if (input.state == TaskState::lost) {
        revive(input);
        revived.push_back(input_id);
      }
      input.dependents.push_back(id);
      ++task.missing;
    }
    if (failure) {
      fail(id, failure, is_cancellation);
    } else if (task.missing == 0) {
      task.state = TaskState::ready;
      effects_.ready.push_back({id, is_urgent});
    }
    if (revived.empty()) return;
    id = revived.back();
    revived.pop_back();
    is_urgent = true;
  }
}

void Graph::revive(GraphTask& task) {
  mark_as_lineage(task, false);
  task.state = TaskState::waiting;
  ++unfinished_;
  for (const TaskId input_id : task.inputs) {
    GraphTask& input = at(input_id);
    mark_as_lineage(input, false);
    ++input.consumers;
    --input.descendants;
  }
}

void Graph::demand(TaskId id) {
  if (at(id).state != TaskState::lost) return;
  revive(at(id));
  schedule(id, true);
}

bool Graph::should_cut_lineage(const GraphTask& task) {
  return std::ranges::any_of(task.inputs, [this](TaskId id) {
    const GraphTask& input = at(id);
    // What an actor answered once, it may not answer again.
    return input.kind == TaskKind::actor || input.depth + 1 >= limits_.lineage_depth ||
           (input.depth > 0 && lineage_bytes_ > limits_.lineage_bytes);
  });
}

// Finishing.

void Graph::conclude(TaskId id, GraphTask& task, TaskState state) {
  task.state = state;
  --unfinished_;
  if (!std::exchange(task.has_ended, true) && task.is_watched) effects_.ended.push_back(id);
  if (task.kind == TaskKind::method) effects_.actors_to_advance.push_back(task.parent);
  if (task.kind == TaskKind::actor) effects_.actors_to_advance.push_back(id);
  if (const auto saved = checkpoints_of(id)) {
    saved->state_relay.reset();
    // A result that is lost is made again, and must then change no state twice.
    checkpoints_[id] = saved->history_alone();
    if (!saved->state_history) checkpoints_.erase(id);
  }
  suspects_.push_back(id);
}

void Graph::finish(TaskId id, std::string value) {
  GraphTask& task = at(id);
  task.value = std::move(value);
  conclude(id, task, TaskState::done);
  succeed(task);
}

void Graph::finish(TaskId id, ObjectId object, Bytes size, PeerId holder) {
  GraphTask& task = at(id);
  task.stored = std::make_unique<StoredResult>(object, size);
  ++stored_;
  conclude(id, task, TaskState::done);
  add_copy(id, object, holder);
  succeed(task);
}

void Graph::succeed(GraphTask& task) {
  const bool may_be_lost = task.stored && !task.stored->is_at(kClientPeer);
  task.depth = may_be_lost ? 1 : 0;
  for (const TaskId input_id : task.inputs) {
    GraphTask& input = at(input_id);
    input.was_used = true;
    if (!may_be_lost || task.is_observed) observe(input_id);
    if (!may_be_lost) continue;
    task.depth = std::max(task.depth, static_cast<std::uint16_t>(input.depth + 1));
    ++input.descendants;
    --input.consumers;
    suspects_.push_back(input_id);
  }
  if (!may_be_lost) drop_recipe(task, &GraphTask::consumers);
  // Last first, since each goes to the front of its queue.
  const std::vector<TaskId> dependents = std::exchange(task.dependents, {});
  for (const TaskId other : dependents | std::views::reverse) {
    GraphTask* dependent = find(other);
    if (dependent == nullptr || dependent->state != TaskState::waiting || --dependent->missing > 0)
      continue;
    dependent->state = TaskState::ready;
    effects_.ready.push_back({other, true});
  }
  collect_garbage();
}

void Graph::observe(TaskId id) {
  if (at(id).is_observed) return;
  // Only a result that may be lost has a digest.
  for (std::vector<TaskId> unseen(at(id).digest != 0 ? 1 : 0, id); !unseen.empty();) {
    GraphTask& task = at(unseen.back());
    unseen.pop_back();
    if (!std::exchange(task.is_observed, true))
      std::ranges::copy(task.inputs, std::back_inserter(unseen));
  }
}

/// Whether anything that is left, or is running, has come from its last result.
bool Graph::has_lasting_effect(TaskId id) {
  if (at(id).is_observed) return true;
  std::vector<TaskId> unseen;
  const auto is_left = [](const GraphTask& task) {
    return task.state == TaskState::running || task.state == TaskState::done;
  };
  for (const TaskId left : find_all(is_left))
    std::ranges::copy(at(left).inputs, std::back_inserter(unseen));
  for (std::unordered_set<TaskId> seen; !unseen.empty();) {
    const TaskId next = unseen.back();
    unseen.pop_back();
    if (next == id) return true;
    if (seen.insert(next).second) std::ranges::copy(at(next).inputs, std::back_inserter(unseen));
  }
  return false;
}

bool Graph::check_digest(TaskId id, std::uint64_t digest) {
  GraphTask& task = at(id);
  const std::uint64_t before = std::exchange(task.digest, digest);
  if (before == 0 || before == digest) return true;
  if (!has_lasting_effect(id)) {
    // Any of these may have come from its last result.
    std::erase_if(checkpoints_, [this](const auto& entry) {
      const GraphTask& waiting = at(entry.first);
      return waiting.state == TaskState::waiting && waiting.kind != TaskKind::actor;
    });
    return true;
  }
  fail(id,
       failure_of(make_error(
           ErrorCode::reclaimed,
           "the result of {} was lost with its worker, and running it again gave another, though "
           "the first had been used. Seed its random numbers and leave times, addresses and "
           "uninitialised bytes out of its result, or turn off `repeatable`, so that the client "
           "keeps it",
           describe(*task.code))));
  return false;
}

void Graph::fail(TaskId id, const FailurePtr& failure, bool is_cancellation) {
  constexpr std::size_t kMostUnread = 8;
  const GraphTask* first = find(id);
  if (first != nullptr && !first->is_finished() && first->code && !first->is_eager &&
      !first->is_lazy && !is_cancellation && !end_ && unread_.size() < kMostUnread)
    unread_.emplace_back(describe(*first->code), failure);
  for (std::vector failing{id}; !failing.empty();) {
    const TaskId next = failing.back();
    failing.pop_back();
    GraphTask* task = find(next);
    if (task == nullptr || task->is_finished()) continue;
    task->failure = failure;
    if (task->kind == TaskKind::resume && !end_) {
      // The failure is the answer that its parent waits for.
      drop_recipe(*task, &GraphTask::consumers);
      task->state = TaskState::ready;
      effects_.ready.push_back({next, true});
      continue;
    }
    task->was_cancelled = is_cancellation;
    conclude(next, *task, TaskState::failed);
    drop_recipe(*task, &GraphTask::consumers);
    std::ranges::copy(std::exchange(task->dependents, {}), std::back_inserter(failing));
  }
  collect_garbage();
}

void Graph::mark_as_read(const FailurePtr& failure) {
  std::erase_if(unread_, [&](const auto& each) { return each.second == failure; });
}

std::vector<std::string> Graph::take_unread_failures() {
  std::vector<std::string> names;
  for (const auto& [name, failure] : std::exchange(unread_, {})) {
    if (failure.use_count() == 1)
      names.push_back(fmt::format("{}, which has failed: {}", name, printable(describe(*failure))));
  }
  return names;
}

bool Graph::cancel(TaskId id) {
  const GraphTask& task = at(id);
  if (task.has_ended || task.state == TaskState::running) return task.was_cancelled;
  fail(id, cancellation(), true);
  return true;
}

void Graph::end(const Error& why) {
  if (end_) return;
  end_ = failure_of(why);
  for (const TaskId id : find_all([](const GraphTask& task) { return !task.is_finished(); }))
    fail(id, end_);
  for (const TaskId id : find_all([](const GraphTask& task) { return task.code != nullptr; }))
    drop_recipe(at(id), &GraphTask::descendants);
  collect_garbage();
  end_ = failure_of(make_error(why.code(),
                               "the task cannot run, or its result has gone with the workers, as "
                               "{}. Read a result that other tasks have used before the lease ends",
                               why.what()));
}

// Copies.

void Graph::add_copy(TaskId id, ObjectId object, PeerId holder) {
  GraphTask* task = find(id);
  if (task == nullptr || !task->stored || task->stored->object != object || task->lineage_cost > 0)
    return void(effects_.frees.emplace_back(holder, object));
  if (task->stored->is_at(holder)) return;
  task->stored->holders.push_back(holder);
  Holding& holding = holdings_[holder];
  holding.tasks.insert(id);
  holding.bytes += task->stored->size;
}

void Graph::remove_copy(TaskId id, PeerId holder) {
  GraphTask& task = at(id);
  if (!task.stored || std::erase(task.stored->holders, holder) == 0) return;
  effects_.frees.emplace_back(holder, task.stored->object);
  Holding& holding = holdings_.at(holder);
  holding.bytes -= task.stored->size;
  holding.tasks.erase(id);
  if (holding.tasks.empty()) holdings_.erase(holder);
  if (!task.stored->holders.empty()) return;
  task.stored.reset();
  --stored_;
  task.state = TaskState::lost;
}

void Graph::remove_peer(PeerId peer) {
  if (!holdings_.contains(peer)) return;
  for (const TaskId id : std::unordered_set(holdings_.at(peer).tasks)) remove_copy(id, peer);
}

Bytes Graph::bytes_at(PeerId peer) const {
  const auto found = holdings_.find(peer);
  return found == holdings_.end() ? 0 : found->second.bytes;
}

// Forgetting.

void Graph::drop_recipe(GraphTask& task, std::uint32_t GraphTask::* count) {
  for (const TaskId input : std::exchange(task.inputs, {})) {
    --(at(input).*count);
    suspects_.push_back(input);
  }
  if (task.kind == TaskKind::resume) return;
  task.code.reset();
  std::string().swap(task.arguments);
}

void Graph::drop_copies(TaskId id, GraphTask& task, bool keeps_clients) {
  for (const PeerId holder : task.stored ? task.stored->holders : std::vector<PeerId>()) {
    if (holder != kClientPeer || !keeps_clients) remove_copy(id, holder);
  }
}

void Graph::mark_as_lineage(GraphTask& task, bool is_only_lineage) {
  lineage_bytes_ -= std::exchange(task.lineage_cost, is_only_lineage ? cost_at_client(task) : 0);
  lineage_bytes_ += task.lineage_cost;
}

void Graph::forget(TaskId id, GraphTask& task) {
  if (!places_.empty()) places_.erase(id);
  if (!checkpoints_.empty()) checkpoints_.erase(id);
  drop_recipe(task, &GraphTask::descendants);
  if (task.kind == TaskKind::actor) effects_.actors_to_drop.push_back(id);
  const std::uint32_t generation = task.generation;
  std::destroy_at(&task);  // Assigning an empty string would keep the old one's memory.
  std::construct_at(&task)->generation = std::max(generation + 1, 1U);
  unused_.push_back(static_cast<std::uint32_t>(id));
}

void Graph::collect_garbage() {
  while (!suspects_.empty()) {
    const TaskId id = suspects_.back();
    suspects_.pop_back();
    GraphTask* task = find(id);
    if (task == nullptr || task->handles > 0 || task->consumers > 0) continue;
    if (task->is_finished()) {
      drop_copies(id, *task, task->descendants > 0);
      mark_as_lineage(*task, task->descendants > 0);
      if (task->descendants == 0) forget(id, *task);
    } else if (task->is_lazy && !task->has_ended && task->state != TaskState::running) {
      task->failure = cancellation();
      conclude(id, *task, TaskState::failed);
      drop_recipe(*task, &GraphTask::consumers);
    }
  }
}

std::vector<TaskId> Graph::find_all(const std::function<bool(const GraphTask&)>& is_wanted) {
  std::vector<TaskId> found;
  for (std::size_t index = 0; index < tasks_.size(); ++index) {
    const GraphTask& task = tasks_[index];
    if (task.state != TaskState::unused && is_wanted(task))
      found.push_back(TaskId{task.generation} << 32 | index);
  }
  return found;
}

}  // namespace fallow::client
