#pragma once

#include "client/task/graph.hpp"

namespace fallow::client {

/// The tasks of a graph that have asked it for something, and the handles that they hold.
///
/// Those of one worker form a stack, and only the descendants of the last may run above it, as in a
/// serial run. It may be waiting inside code that is not reentrant, such as a solver's callback.
class Suspensions : NonMovable {
 public:
  struct Answer {
    std::string payload{};
    TaskId awaited = 0;  ///< It must end first.
    bool is_only_waiting = false;
    FailurePtr failure{};
  };

  explicit Suspensions(Graph& graph) : graph_(graph) {}

  /// Its last call has ended with a request.
  void begin(TaskId id, PeerId worker);
  /// Adds the task that goes on with it.
  void resume(TaskId id, Answer answer);
  /// It has ended, or is to start again. Nothing happens if it was never suspended.
  void end(TaskId id, bool cancels_children);

  [[nodiscard]] bool empty() const { return suspensions_.empty(); }
  [[nodiscard]] bool has_any_on(PeerId worker) const {
    return !empty() && stacks_.contains(worker);
  }
  [[nodiscard]] std::span<const TaskId> stack_of(PeerId worker) const {
    return has_any_on(worker) ? stacks_.at(worker) : std::span<const TaskId>();
  }
  /// The ready resume of the worker's last one, or with `of_any` of another; or 0.
  TaskId find_resume(PeerId worker, bool of_any);
  /// A ready descendant of the worker's last one, or 0.
  TaskId take_descendant(PeerId worker);
  /// A task that has a creator is ready.
  void on_ready(TaskId child);
  /// Those that have no call out.
  std::vector<TaskId> waiting_on(PeerId worker);

  /// What a suspended task waits for, or 0.
  [[nodiscard]] TaskId resume_of(TaskId id) const;

  /// Its creator has its handle, until that ends at the latest; or until its actor does.
  void add_child(TaskId child);
  void release_child(TaskId child);
  void release_kept_by(TaskId actor);
  /// One that must end before this task does, or 0.
  TaskId find_unfinished_child(TaskId id);

 private:
  struct Suspension {
    PeerId worker = 0;
    TaskId resume = 0;
    TaskId creator = 0;
    std::unordered_set<TaskId> children{};
    std::deque<TaskId> joined_children{};
    std::deque<TaskId> ready_children{};  ///< Other workers may have taken some.
    std::vector<TaskId> suspended_children{};
  };

  void finish_resume(TaskId resume);
  bool has_ended(TaskId id);

  Graph& graph_;
  std::unordered_map<TaskId, Suspension> suspensions_;
  std::unordered_map<PeerId, std::vector<TaskId>> stacks_;
  /// The handles that ended calls have left in their actors, and those actors.
  std::unordered_map<TaskId, TaskId> kept_;
};

}  // namespace fallow::client
