#pragma once

#include "client/task/graph.hpp"

namespace fallow::client {

/// The tasks of a graph that have asked it for something, and the handles that they hold.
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

  [[nodiscard]] PeerId worker_of(TaskId id) const { return suspensions_.at(id).worker; }
  /// Those that have no call out.
  std::vector<TaskId> waiting_on(PeerId worker);

  /// Its creator has its handle, until that ends at the latest.
  void add_child(TaskId child) { suspensions_.at(graph_.at(child).creator).children.insert(child); }
  void release_child(TaskId child);

 private:
  struct Suspension {
    PeerId worker = 0;
    TaskId resume = 0;
    std::unordered_set<TaskId> children{};
  };

  void finish_resume(TaskId resume);

  Graph& graph_;
  std::unordered_map<TaskId, Suspension> suspensions_;
};

}  // namespace fallow::client
