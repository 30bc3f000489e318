#include "client/task/suspensions.hpp"

namespace fallow::client {

void Suspensions::finish_resume(TaskId resume) {
  const GraphTask* task = graph_.find(resume);
  if (task != nullptr && !task->is_finished()) graph_.finish(resume, {});
}

void Suspensions::begin(TaskId id, PeerId worker) {
  const auto [entry, is_new] = suspensions_.try_emplace(id, worker, 0, graph_.at(id).creator);
  Suspension& suspension = entry->second;
  if (is_new && suspensions_.contains(suspension.creator))
    suspensions_.at(suspension.creator).suspended_children.push_back(id);
  std::vector<TaskId>& stack = stacks_[worker];
  if (!is_new && stack.back() != id) std::erase(stack, id);
  if (stack.empty() || stack.back() != id) stack.push_back(id);
  finish_resume(std::exchange(suspension.resume, 0));
}

void Suspensions::resume(TaskId id, Answer answer) {
  detail::TaskSpec spec{graph_.at(id).code, std::move(answer.payload), {}, TaskKind::resume};
  if (answer.awaited != 0) spec.inputs.push_back(answer.awaited);
  const TaskId resume = suspensions_.at(id).resume = graph_.add(std::move(spec), id, id);
  if (answer.failure) graph_.at(resume).failure = answer.failure;
  graph_.at(resume).is_only_waiting = answer.is_only_waiting;
  graph_.release(resume);
}

void Suspensions::end(TaskId id, bool cancels_children) {
  if (suspensions_.empty()) return;
  const auto entry = suspensions_.extract(id);
  if (entry.empty()) return;
  const auto stack = stacks_.find(entry.mapped().worker);
  std::erase(stack->second, id);
  if (stack->second.empty()) stacks_.erase(stack);
  if (const auto creator = suspensions_.find(entry.mapped().creator); creator != suspensions_.end())
    std::erase(creator->second.suspended_children, id);
  finish_resume(entry.mapped().resume);
  TaskId actor = 0;
  if (const GraphTask* task = graph_.find(id); task != nullptr && !cancels_children)
    actor = task->kind == TaskKind::actor ? id : task->parent;
  for (const TaskId child : entry.mapped().children) {
    if (cancels_children) graph_.cancel(child);
    actor != 0 ? void(kept_[child] = actor) : graph_.release(child);
  }
}

TaskId Suspensions::resume_of(TaskId id) const {
  const auto found = suspensions_.find(id);
  return found == suspensions_.end() ? 0 : found->second.resume;
}

std::vector<TaskId> Suspensions::waiting_on(PeerId worker) {
  std::vector<TaskId> found;
  for (const auto& [id, suspension] : suspensions_) {
    if (suspension.worker == worker &&
        graph_.find_in(suspension.resume, GraphTask::State::running) == nullptr)
      found.push_back(id);
  }
  return found;
}

TaskId Suspensions::find_resume(PeerId worker, bool of_any) {
  for (const TaskId id : stacks_.at(worker) | std::views::reverse) {
    const TaskId resume = suspensions_.at(id).resume;
    if (graph_.find_in(resume, GraphTask::State::ready) != nullptr) return resume;
    if (!of_any) break;
  }
  return 0;
}

void Suspensions::on_ready(TaskId child) {
  const auto creator = suspensions_.find(graph_.at(child).creator);
  if (creator != suspensions_.end()) creator->second.ready_children.push_back(child);
}

TaskId Suspensions::take_descendant(PeerId worker) {
  for (std::vector unseen{stacks_.at(worker).back()}; !unseen.empty();) {
    Suspension& suspension = suspensions_.at(unseen.back());
    unseen.pop_back();
    for (auto& ready = suspension.ready_children; !ready.empty(); ready.pop_front()) {
      if (graph_.find_in(ready.front(), GraphTask::State::ready) != nullptr) return ready.front();
    }
    std::ranges::copy(suspension.suspended_children, std::back_inserter(unseen));
  }
  return 0;
}

bool Suspensions::has_ended(TaskId id) {
  const GraphTask* task = graph_.find(id);
  return task == nullptr || task->has_ended;
}

void Suspensions::add_child(TaskId child) {
  const GraphTask& task = graph_.at(child);
  Suspension& creator = suspensions_.at(task.creator);
  creator.children.insert(child);
  // Two actors may call each other. Such a call already has its place among the other's calls.
  if (task.kind != TaskKind::task && graph_.at(task.creator).kind != TaskKind::task) return;
  std::deque<TaskId>& joined = creator.joined_children;
  while (!joined.empty() && has_ended(joined.front())) joined.pop_front();
  joined.push_back(child);
}

TaskId Suspensions::find_unfinished_child(TaskId id) {
  // From the last, since the others have then most likely ended.
  std::deque<TaskId>& joined = suspensions_.at(id).joined_children;
  while (!joined.empty() && has_ended(joined.back())) joined.pop_back();
  return joined.empty() ? 0 : joined.back();
}

void Suspensions::release_kept_by(TaskId actor) {
  std::erase_if(kept_, [&](const auto& entry) {
    if (entry.second == actor) graph_.release(entry.first);
    return entry.second == actor;
  });
}

void Suspensions::release_child(TaskId child) {
  if (kept_.erase(child) > 0) return graph_.release(child);
  const GraphTask* task = graph_.find(child);
  const auto creator = suspensions_.find(task != nullptr ? task->creator : 0);
  if (creator != suspensions_.end() && creator->second.children.erase(child) > 0)
    graph_.release(child);
}

}  // namespace fallow::client
