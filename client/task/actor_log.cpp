#include "client/task/actor_log.hpp"

namespace fallow::client {

ActorLog::ActorLog(Graph& graph, TaskId actor, std::shared_ptr<const Checkpoints> checkpoints)
    : graph_(graph),
      actor_(actor),
      constructor_(keep(graph.at(actor))),
      checkpoints_(std::move(checkpoints)) {
  bytes_ = 0;
}

detail::TaskSpec ActorLog::keep(const GraphTask& task) {
  bytes_ += sizeof(Entry) + task.arguments.size();
  for (const TaskId id : task.inputs) {
    if (id == actor_) continue;
    GraphTask& input = graph_.at(id);
    ++input.handles;
    bytes_ += sizeof input + input.value.size() + (input.stored ? input.stored->size : 0);
  }
  // One that is eager is not reported if it fails unread.
  return {task.code, task.arguments, task.inputs, task.kind, true};
}

void ActorLog::release(const detail::TaskSpec& spec) {
  for (const TaskId id : spec.inputs) {
    if (id != actor_) graph_.release(id);
  }
}

void ActorLog::add(const GraphTask& call, bool has_failed, bool can_repeat,
                   const Checkpoints* saved) {
  // Two logs could keep each other's actors alive.
  const bool has_other_actor = std::ranges::any_of(call.inputs, [this](TaskId id) {
    return id != actor_ && graph_.at(id).kind == TaskKind::actor;
  });
  if (!is_whole_ || !can_repeat || has_other_actor) return drop_calls(false);
  calls_.push_back({keep(call), has_failed, saved != nullptr ? saved->history_alone() : nullptr});
  if (bytes_ > graph_.limits().lineage_bytes) drop_calls(false);
}

void ActorLog::on_checkpoint(std::shared_ptr<Checkpoints> checkpoints) {
  checkpoints->state_history = checkpoints_->state_history;  // The constructor's.
  checkpoints_ = std::move(checkpoints);
  drop_calls(true);
}

void ActorLog::drop_calls(bool is_whole) {
  for (const Entry& entry : std::exchange(calls_, {})) release(entry.spec);
  bytes_ = 0;
  is_whole_ = is_whole;
}

void ActorLog::clear() {
  drop_calls(false);
  release(std::exchange(constructor_, {}));
}

}  // namespace fallow::client
