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
    actor.loss = failure_of(make_error(
        why.code(), "the actor has lost its worker, and its state with it. Make a new one: {}",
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

std::optional<std::pair<TaskId, PeerId>> ActorTable::advance(TaskId id) {
  const auto found = actors_.find(id);
  if (found == actors_.end()) return {};
  for (Actor& actor = found->second; !actor.calls.empty(); actor.calls.pop_front()) {
    const TaskId call = actor.calls.front().id;
    const GraphTask* task = graph_.find(call);
    if (task == nullptr || task->is_finished()) continue;
    if (actor.loss && task->state != GraphTask::State::running) {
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
