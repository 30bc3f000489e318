#include "client/task/actor_table.hpp"

#include "common/base/fail.hpp"

namespace fallow::client {

void ActorTable::add_worker(PeerId worker) {
  counts_[worker] = 0;
  ++without_actors_;
  have_moved_ = true;
}

void ActorTable::remove_worker(PeerId worker, const Error& why) {
  if (counts_.extract(worker).mapped() == 0) --without_actors_;
  have_moved_ = true;
  for (auto& [id, actor] : actors_) {
    if (actor.home.worker != worker) continue;
    actor.home.worker = 0;
    if (graph_.find_in(id, GraphTask::State::done) == nullptr) continue;
    actor.loss = failure_of(
        make_error(why.code(), "the actor has lost its worker, and its state with it. {}: {}",
                   actor.log ? "The calls since its last checkpoint were too many to keep, or used "
                               "the executor, so save one more often"
                             : "Make a new one, or give it checkpoints",
                   why.what()));
    graph_.effects().actors_to_advance.push_back(id);
  }
}

bool ActorTable::has_fewest(PeerId worker) const {
  const std::size_t own = count_on(worker);
  return std::ranges::none_of(counts_, [&](const auto& other) { return other.second < own; });
}

void ActorTable::place(TaskId id, PeerId worker) {
  const PeerId before = std::exchange(actors_.at(id).home.worker, worker);
  if (before != 0 && --counts_.at(before) == 0) ++without_actors_;
  if (worker != 0 && counts_.at(worker)++ == 0) --without_actors_;
  have_moved_ = true;
}

ActorTable::Home ActorTable::remove(TaskId id) {
  Home home = actors_.at(id).home;
  place(id, 0);
  give_up(actors_.at(id), nullptr);
  actors_.erase(id);
  return home;
}

void ActorTable::check_caller(TaskId id, TaskId creator) {
  if (graph_.at(id).kind != TaskKind::actor)
    fail(ErrorCode::invalid_argument, "only an actor has methods");
  for (const GraphTask* task = graph_.find(creator); task != nullptr;
       task = graph_.find(task->creator)) {
    if (task->kind == TaskKind::method && task->parent == id && !task->is_finished())
      fail(ErrorCode::invalid_argument,
           "a call of an actor cannot wait for another call of that actor. Use the object itself");
  }
}

/// A task's calls stand where the task does among the calls of whoever made it, as in a serial run.
/// So a later call may have that task's result as an argument.
void ActorTable::add_call(TaskId call) {
  const GraphTask& method = graph_.at(call);
  const TaskId owner = graph_.at(method.parent).creator;
  std::vector path{method.number};
  bool is_others = true;
  for (TaskId id = method.creator; GraphTask* task = graph_.find(id); id = task->creator) {
    path.push_back(task->number);
    is_others = is_others && id != owner;
    if (is_others) task->has_called_actor = true;
  }
  std::ranges::reverse(path);
  std::deque<Call>& calls = actors_.at(method.parent).calls;
  const GraphTask* first = calls.empty() ? nullptr : graph_.find(calls.front().id);
  const bool has_begun = first != nullptr && first->state > GraphTask::State::ready;
  const auto place = std::ranges::upper_bound(calls.begin() + (has_begun ? 1 : 0), calls.end(),
                                              path, {}, &Call::path);
  calls.insert(place, {call, std::move(path)});
  graph_.effects().actors_to_advance.push_back(method.parent);
}

void ActorTable::on_ran(TaskId id, bool has_failed, bool can_repeat) {
  const GraphTask& task = graph_.at(id);
  std::shared_ptr<Checkpoints> checkpoints = graph_.checkpoints_of(id);
  Actor& actor = actors_.at(task.kind == TaskKind::actor ? id : task.parent);
  if (task.kind == TaskKind::actor) {
    if (!actor.log && !has_failed && can_repeat && checkpoints && checkpoints->was_asked())
      actor.log.emplace(graph_, id, std::move(checkpoints));
    return;
  }
  if (!actor.log) return;
  if (Call& call = actor.calls.front(); call.repeats_failure) {
    call.has_matched = *call.repeats_failure == has_failed;
  } else if (auto saved = checkpoints && !has_failed ? checkpoints->take_unpaired() : nullptr) {
    actor.log->on_checkpoint(std::move(saved));
  } else {
    actor.log->add(task, has_failed, can_repeat, checkpoints.get());
  }
}

void ActorTable::bring_back(TaskId id, Actor& actor) {
  // Those of an earlier try.
  for (; !actor.calls.empty() && actor.calls.front().repeats_failure; actor.calls.pop_front()) {
    if (graph_.find(actor.calls.front().id) != nullptr) graph_.cancel(actor.calls.front().id);
  }
  actor.loss = nullptr;
  const ActorLog& log = actor.log.value();
  graph_.restart(id, log.constructor());
  graph_.set_checkpoints(id, std::make_shared<Checkpoints>(log.checkpoints()));
  std::vector<Call> repeats;
  for (const ActorLog::Entry& entry : log.calls()) {
    repeats.push_back({graph_.add(entry.spec, id, 0), {}, entry.has_failed});
    if (entry.history) graph_.set_checkpoints(repeats.back().id, entry.history->history_alone());
    graph_.release(repeats.back().id);
  }
  actor.calls.insert(actor.calls.begin(), repeats.begin(), repeats.end());
}

void ActorTable::give_up(Actor& actor, FailurePtr why) {
  if (actor.log) actor.log->clear();
  actor.log.reset();
  actor.loss = std::move(why);
}

std::optional<std::pair<TaskId, PeerId>> ActorTable::advance(TaskId id) {
  const auto found = actors_.find(id);
  const GraphTask* made = graph_.find(id);
  if (found == actors_.end() || made == nullptr || !made->is_finished()) return {};
  Actor& actor = found->second;
  if (made->failure) give_up(actor, made->failure);
  for (; !actor.calls.empty(); actor.calls.pop_front()) {
    const Call& first = actor.calls.front();
    const TaskId call = first.id;
    const GraphTask* task = graph_.find(call);
    if (task == nullptr || task->is_finished()) {
      if (first.repeats_failure && !first.has_matched && actor.log) {
        give_up(actor,
                failure_of({ErrorCode::reclaimed,
                            "the actor has lost its worker, and a call since its last checkpoint "
                            "ended differently when it ran again. Make a new one"}));
      }
      continue;
    }
    if (actor.loss && task->state != GraphTask::State::running) {
      // Only now, since its last call may have ended after its worker was reported as gone.
      if (can_come_back(id)) {
        bring_back(id, actor);
        break;
      }
      graph_.fail(call, actor.loss);
      continue;
    }
    if (task->state == GraphTask::State::ready) return std::pair(call, actor.home.worker);
    break;
  }
  return {};
}

TaskId ActorTable::find_deadlocked_call(const Suspensions& suspensions) {
  for (const auto& [id, actor] : actors_) {
    if (actor.calls.size() < 2) continue;
    const TaskId present = actor.calls.front().id;
    std::unordered_set<TaskId> seen;
    for (std::vector unseen{present}; !unseen.empty();) {
      const TaskId next = unseen.back();
      unseen.pop_back();
      const GraphTask* task = graph_.find(next);
      if (task == nullptr || task->is_finished() || !seen.insert(next).second) continue;
      if (task->kind == TaskKind::method) {
        if (task->parent == id && next != present) return next;
        unseen.push_back(actors_.at(task->parent).calls.front().id);
      }
      unseen.push_back(suspensions.resume_of(next));
      std::ranges::copy(task->inputs, std::back_inserter(unseen));
    }
  }
  return 0;
}

}  // namespace fallow::client
