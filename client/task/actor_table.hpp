#pragma once

#include "client/task/actor_log.hpp"
#include "client/task/suspensions.hpp"

namespace fallow::client {

/// Which worker has which of a graph's actors, and in what order each gets its calls.
class ActorTable : NonMovable {
 public:
  struct Home {
    PeerId worker = 0;  ///< 0 if it has none.
    std::shared_ptr<const detail::TaskCode> code{};
  };

  explicit ActorTable(Graph& graph) : graph_(graph) {}

  void add_worker(PeerId worker);
  /// Its actors are lost, but for one that is still being made or can come back.
  void remove_worker(PeerId worker, const Error& why);
  [[nodiscard]] std::size_t count_on(PeerId worker) const { return counts_.at(worker); }
  [[nodiscard]] bool has_fewest(PeerId worker) const;
  /// Whether other work should stay away from it.
  [[nodiscard]] bool is_for_actors(PeerId worker) const {
    return without_actors_ > 0 && count_on(worker) > 0;
  }
  /// Whether that may have changed since this was last asked.
  bool take_moved() { return std::exchange(have_moved_, false); }

  [[nodiscard]] bool empty() const { return actors_.empty(); }
  void add(TaskId id, std::shared_ptr<const detail::TaskCode> code) {
    actors_[id].home.code = std::move(code);
  }
  /// With 0 it has no worker again.
  void place(TaskId id, PeerId worker);
  Home remove(TaskId id);
  /// Null while it has its state, or can get it back.
  [[nodiscard]] FailurePtr loss_of(TaskId id) const {
    return can_come_back(id) ? nullptr : actors_.at(id).loss;
  }
  [[nodiscard]] bool can_come_back(TaskId id) const {
    const std::optional<ActorLog>& log = actors_.at(id).log;
    return log && log->is_whole();
  }
  /// A constructor or a method has run to its end, and is about to be finished or failed.
  void on_ran(TaskId id, bool has_failed, bool can_repeat);

  /// Throws if a call that `creator` makes of it could never start.
  void check_caller(TaskId id, TaskId creator);
  void add_call(TaskId call);
  /// The call that its worker is to be given now, if any, with that worker.
  std::optional<std::pair<TaskId, PeerId>> advance(TaskId id);
  /// One that is queued behind a call that waits for it, or 0.
  TaskId find_deadlocked_call(const Suspensions& suspensions);

 private:
  struct Call {
    TaskId id;
    /// The numbers of the tasks that have led to it, outermost first, and then its own.
    std::vector<std::uint64_t> path;
    /// Set if it repeats a call of the log: whether that has failed.
    std::optional<bool> repeats_failure{};
    bool has_matched = false;
  };
  struct Actor {
    Home home;
    std::deque<Call> calls;
    FailurePtr loss;
    std::optional<ActorLog> log;  ///< If its constructor has asked for a checkpoint.
  };

  void bring_back(TaskId id, Actor& actor);
  static void give_up(Actor& actor, FailurePtr why);

  Graph& graph_;
  std::unordered_map<TaskId, Actor> actors_;
  std::unordered_map<PeerId, std::size_t> counts_;
  std::size_t without_actors_ = 0;
  bool have_moved_ = false;
};

}  // namespace fallow::client
