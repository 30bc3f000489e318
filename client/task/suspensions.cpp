#include "client/task/suspensions.hpp"

namespace fallow::client {

void Suspensions::finish_resume(TaskId resume) {
  const GraphTask* task = graph_.find(resume);
  if (task != nullptr && !task->is_finished()) graph_.finish(resume, {});
}

void Suspensions::begin(TaskId id, PeerId worker) {
  Suspension& suspension = suspensions_[id];
  suspension.worker = worker;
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
  finish_resume(entry.mapped().resume);
  for (const TaskId child : entry.mapped().children) {
    if (cancels_children) graph_.cancel(child);
    graph_.release(child);
  }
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

void Suspensions::release_child(TaskId child) {
  const GraphTask* task = graph_.find(child);
  const auto creator = suspensions_.find(task != nullptr ? task->creator : 0);
  if (creator != suspensions_.end() && creator->second.children.erase(child) > 0)
    graph_.release(child);
}

}  // namespace fallow::client
