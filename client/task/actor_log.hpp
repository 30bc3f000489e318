#pragma once

#include "client/call/checkpoints.hpp"
#include "client/task/graph.hpp"

namespace fallow::client {

/// What brings an actor back on another worker: its constructor, its last checkpoint, and the calls
/// that have run since. It holds a handle of each of their inputs, until `clear`.
class ActorLog {
 public:
  struct Entry {
    detail::TaskSpec spec;
    bool has_failed = false;
    std::shared_ptr<const Checkpoints> history{};  ///< If it has used state.
  };

  ActorLog(Graph& graph, TaskId actor, std::shared_ptr<const Checkpoints> checkpoints);

  /// A call that cannot run again leaves a gap, which only the next checkpoint closes.
  void add(const GraphTask& call, bool has_failed, bool can_repeat, const Checkpoints* saved);
  void on_checkpoint(std::shared_ptr<Checkpoints> checkpoints);
  void clear();

  [[nodiscard]] bool is_whole() const { return is_whole_; }
  [[nodiscard]] const detail::TaskSpec& constructor() const { return constructor_; }
  [[nodiscard]] const Checkpoints& checkpoints() const { return *checkpoints_; }
  [[nodiscard]] const std::vector<Entry>& calls() const { return calls_; }

 private:
  detail::TaskSpec keep(const GraphTask& task);
  void release(const detail::TaskSpec& spec);
  void drop_calls(bool is_whole);

  Graph& graph_;
  TaskId actor_;
  Bytes bytes_ = 0;
  detail::TaskSpec constructor_;
  std::shared_ptr<const Checkpoints> checkpoints_;
  std::vector<Entry> calls_;
  bool is_whole_ = true;
};

}  // namespace fallow::client
