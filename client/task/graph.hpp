#pragma once

#include <deque>
#include <fallow/detail/graph.hpp>
#include <unordered_map>
#include <unordered_set>

#include "client/object/names.hpp"
#include "common/base/handle.hpp"
#include "common/base/units.hpp"

namespace fallow::client {

class Checkpoints;

using detail::TaskId;
using detail::TaskKind;
using FailurePtr = std::shared_ptr<const detail::TaskFailure>;

FailurePtr failure_of(const Error& error);

/// A result that is too large to travel in calls.
struct StoredResult {
  ObjectId object = 0;
  Bytes size = 0;
  std::vector<PeerId> holders;

  [[nodiscard]] bool is_at(PeerId peer) const { return std::ranges::count(holders, peer) > 0; }
};

struct GraphTask {
  enum class State : std::uint8_t {
    waiting,   ///< For its inputs; or if it is a value, for its caller.
    ready,     ///< In a queue.
    assigned,  ///< To a worker, whose node may still lack its inputs.
    running,   ///< Or suspended, while it waits for tasks of its own.
    done,
    lost,  ///< It has no copy, and can be made again.
    failed,
    unused,  ///< Its place in the table is free.
  };

  [[nodiscard]] bool is_finished() const { return state >= State::done; }

  // Kept for as long as it may have to run.
  std::shared_ptr<const detail::TaskCode> code;
  std::string arguments;
  std::vector<TaskId> inputs;

  std::string value;
  std::unique_ptr<StoredResult> stored;
  FailurePtr failure;

  std::vector<TaskId> dependents;  ///< Those that are waiting for it.
  TaskId parent = 0;               ///< A method's actor, or the task that a resume goes on with.
  TaskId creator = 0;              ///< The task that has made it, if one has.
  std::uint64_t number = 0;        ///< In the order of their making.
  std::uint32_t generation = 0;
  std::uint32_t handles = 0;
  std::uint32_t consumers = 0;    ///< Unfinished tasks that have it as an input.
  std::uint32_t descendants = 0;  ///< Finished ones, which need it only to be made again.
  std::uint32_t missing = 0;      ///< While it waits: the inputs that are not done.
  std::uint32_t staged = 0;       ///< While it is assigned: the inputs that its node has.
  int failed_tries = 0;
  std::uint64_t digest = 0;  ///< Of its last result, if that may be lost.
  Bytes lineage_cost = 0;    ///< 0 unless only its descendants need it.
  std::uint16_t depth = 0;   ///< Of its lineage.
  TaskKind kind = TaskKind::task;
  State state = State::unused;
  bool is_eager = false;
  bool has_ended = false;  ///< It stays so while its result is made again.
  bool was_cancelled = false;
  bool was_used = false;
  /// Its result has gone into something that cannot be made again.
  bool is_observed = false;
  bool is_watched = false;
  bool was_crowded_out = false;  ///< It has run out of memory on a worker that held objects.
  bool is_lazy = false;
  bool has_called_actor = false;  ///< One that it has not made, so it must not run again.
  bool is_only_waiting = false;   ///< Of a resume: its parent does not ask for the result.
};

/// Which task needs which, where the results are, and for how long each must be kept. It does no
/// I/O, and is not thread-safe.
class Graph : NonMovable {
 public:
  struct Limits {
    std::uint16_t lineage_depth = 1000;
    Bytes lineage_bytes = 512 * kMiB;
  };
  struct Ready {
    TaskId id;
    bool is_urgent;  ///< It has waited, so that running it is going depth first.
  };
  /// What has come of the changes so far. Its reader empties it.
  struct Effects {
    std::vector<Ready> ready;
    std::vector<TaskId> actors_to_advance;
    std::vector<TaskId> actors_to_drop;
    std::vector<std::pair<PeerId, ObjectId>> frees;
    std::vector<TaskId> ended;  ///< Of those that are watched.
  };

  explicit Graph(const Limits& limits) : limits_(limits) {}

  /// Null once it has been forgotten.
  GraphTask* find(TaskId id) {
    const auto index = static_cast<std::uint32_t>(id);
    if (index >= tasks_.size()) return nullptr;
    GraphTask& task = tasks_[index];
    return task.generation == id >> 32 && task.state != GraphTask::State::unused ? &task : nullptr;
  }
  GraphTask* find_in(TaskId id, GraphTask::State state) {
    GraphTask* task = find(id);
    return task != nullptr && task->state == state ? task : nullptr;
  }
  /// Throws if it has been forgotten.
  GraphTask& at(TaskId id);
  Effects& effects() { return effects_; }
  [[nodiscard]] const Limits& limits() const { return limits_; }

  /// The caller has one handle of it.
  TaskId add(detail::TaskSpec spec, TaskId parent, TaskId creator);
  void release(TaskId id);
  /// Has an actor that is done made again.
  void restart(TaskId id, detail::TaskSpec spec);
  /// They are kept until it ends.
  /// Its tasks from now on stand for those that its last try has made, in their order.
  void begin_children_again(TaskId id);
  /// Of a task that a task has made: the same for each one that stands for it.
  [[nodiscard]] std::uint64_t place_of(TaskId id) const;
  void set_checkpoints(TaskId id, std::shared_ptr<Checkpoints> checkpoints);
  /// Null if it has none.
  [[nodiscard]] std::shared_ptr<Checkpoints> checkpoints_of(TaskId id) const {
    const auto found = checkpoints_.empty() ? checkpoints_.end() : checkpoints_.find(id);
    return found == checkpoints_.end() ? nullptr : found->second;
  }
  void finish(TaskId id, std::string value);
  void finish(TaskId id, ObjectId object, Bytes size, PeerId holder);
  /// Before either `finish`. If a result that is made again differs from one that has had a lasting
  /// effect, this fails its task and returns false.
  bool check_digest(TaskId id, std::uint64_t digest);
  /// The caller has read its result.
  void observe(TaskId id);
  void fail(TaskId id, const FailurePtr& failure, bool is_cancellation = false);
  bool cancel(TaskId id);
  void mark_as_read(const FailurePtr& failure);
  /// The first few tasks whose failures nothing has read, and nothing can any more, with the cause.
  std::vector<std::string> take_unread_failures();
  /// Makes an unfinished task ready, or has it wait for inputs that have been lost.
  void schedule(TaskId id, bool is_urgent);
  /// Has a result that is lost made again.
  void demand(TaskId id);
  /// Whether the client should keep its result, which ends its lineage.
  bool should_cut_lineage(const GraphTask& task);

  void add_copy(TaskId id, ObjectId object, PeerId holder);
  void remove_copy(TaskId id, PeerId holder);
  void remove_peer(PeerId peer);
  [[nodiscard]] Bytes bytes_at(PeerId peer) const;
  /// Fails what has not ended, and whatever would have to run from now on.
  void end(const Error& why);

  std::vector<TaskId> find_all(const std::function<bool(const GraphTask&)>& is_wanted);
  [[nodiscard]] std::size_t size() const { return tasks_.size() - unused_.size(); }
  [[nodiscard]] std::size_t unfinished() const { return unfinished_; }
  /// Whether there is a result that only workers have.
  [[nodiscard]] bool depends_on_workers() const {
    const auto own = holdings_.find(kClientPeer);
    return stored_ > (own == holdings_.end() ? 0 : own->second.tasks.size());
  }
  [[nodiscard]] Bytes lineage_bytes() const { return lineage_bytes_; }

 private:
  struct Holding {
    std::unordered_set<TaskId> tasks;
    Bytes bytes = 0;
  };

  void set_recipe(TaskId id, GraphTask& task, detail::TaskSpec&& spec);
  bool has_lasting_effect(TaskId id);
  void revive(GraphTask& task);
  void conclude(TaskId id, GraphTask& task, GraphTask::State state);
  void succeed(GraphTask& task);
  void drop_recipe(GraphTask& task, std::uint32_t GraphTask::* count);
  void drop_copies(TaskId id, GraphTask& task, bool keeps_clients);
  void mark_as_lineage(GraphTask& task, bool is_only_lineage);
  void forget(TaskId id, GraphTask& task);
  void collect_garbage();

  Limits limits_;
  std::deque<GraphTask> tasks_;
  std::vector<std::uint32_t> unused_;
  std::unordered_map<PeerId, Holding> holdings_;
  std::unordered_map<TaskId, std::shared_ptr<Checkpoints>> checkpoints_;
  struct Place {
    std::uint64_t key = 0;
    std::uint64_t children = 0;
  };
  std::unordered_map<TaskId, Place> places_;  ///< Of the tasks that make tasks, and of those.
  std::uint64_t added_ = 0;
  std::size_t unfinished_ = 0;
  std::size_t stored_ = 0;
  Bytes lineage_bytes_ = 0;
  FailurePtr end_;
  std::vector<std::pair<std::string, FailurePtr>> unread_;
  Effects effects_;
  /// Those that may be needed no more. A list, since a chain may be longer than the stack is deep.
  std::vector<TaskId> suspects_;
};

}  // namespace fallow::client
