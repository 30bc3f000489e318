#pragma once

#include <map>
#include <set>
#include <variant>

#include "client/task/actor_table.hpp"
#include "client/task/suspensions.hpp"
#include "common/base/clock.hpp"

namespace fallow::client {

/// One call that a worker is to be sent.
struct WorkOrder {
  enum class Action : std::uint8_t { run, pull, drop_actor };

  Action action = Action::run;
  PeerId worker = 0;
  TaskId task = 0;      ///< For a pull, the one that needs it, if any.
  TaskId pulled = 0;    ///< Whose result it is.
  ObjectId object = 0;  ///< What is pulled, or the name for a result.
  PeerId source = 0;
  bool is_eager = false;
  bool is_above = false;    ///< It may run while another task is suspended on the worker.
  bool needs_room = false;  ///< The worker is to move its objects to the disk first.
  bool frees_memory = false;
  bool is_repeat = false;  ///< Its result has been made before, and needs a digest.
  std::shared_ptr<const detail::TaskCode> code{};
};

/// Decides which worker runs which of a graph's tasks, and moves their inputs there. A worker is
/// given its task only when it can start it. It does no I/O, and is not thread-safe.
class Placement : NonMovable {
 public:
  struct Settings {
    std::size_t workers = 1;  ///< That the lease has asked for.
    /// A worker is replaced after some calls, so that it can keep nothing.
    bool has_passing_workers = false;
    Graph::Limits limits{};
    ObjectId last_object = 0;  ///< Its objects' names follow this one.
  };

  explicit Placement(const Settings& settings)
      : settings_(settings), graph_(settings.limits), last_object_(settings.last_object) {}

  Graph& graph() { return graph_; }
  ActorTable& actors() { return actors_; }
  Suspensions& suspensions() { return suspensions_; }

  /// `creator` is the suspended task that has made it, if one has. It then has the handle.
  TaskId submit(detail::TaskSpec spec, TaskId creator = 0);
  ObjectId name_object() { return ++last_object_; }

  /// One that `reads_client` maps the client's objects where they are.
  void add_worker(PeerId worker, const std::string& node, bool reads_client);
  void remove_worker(PeerId id, const Error& cause);
  /// Nobody is sent to read from a paused worker. A task that would have to is held up instead.
  void set_paused(PeerId worker, bool is_paused);
  [[nodiscard]] std::optional<PeerId> running_holder(const StoredResult& stored) const;
  /// Whether only paused workers have its result, which then counts as awaited.
  bool await_if_paused(TaskId id);
  [[nodiscard]] bool awaits_paused() const { return !awaited_.empty(); }
  void drop_awaited_objects(PeerId holder);
  /// Fails the tasks that no worker has.
  void refuse(const Error& why);
  [[nodiscard]] bool has_passing_workers() const { return settings_.has_passing_workers; }

  /// Acts on what has changed in the graph. `next` does so too.
  void update(Time now);
  [[nodiscard]] bool has_work() const { return queued_ > 0 || !suspensions_.empty(); }
  /// While no order is out and no worker can be given one: lets one task run above any other. An
  /// actor's call may have an input that the tasks which wait for it have not made.
  void set_stuck(bool is_stuck) { is_stuck_ = is_stuck; }
  /// Fails the calls of actors that wait for each other in a circle.
  void break_deadlocks();
  std::optional<WorkOrder> next(PeerId id, Time now);
  /// When a worker that was given nothing may be given something, though nothing has happened.
  Time take_deadline() { return std::exchange(deadline_, Time::max()); }
  /// Where a worker is to read an input of the task that it has just been given.
  [[nodiscard]] std::optional<PeerId> find_near(const StoredResult& stored, PeerId id) const;

  /// For an object that a call outside the graph needs. Gives a holder on the worker's node, or
  /// else a pull, which ends as other orders do; or neither, if it must ask again later.
  std::variant<std::monostate, PeerId, WorkOrder> locate(TaskId id, PeerId worker);

  // Each order ends in one of these.

  void on_value(const WorkOrder& order, std::string value, std::uint64_t digest = 0);
  struct Stored {
    Bytes size = 0;
    PeerId holder = kClientPeer;
    Bytes budget = UINT64_MAX;  ///< How much the holder keeps in memory.
    std::uint64_t digest = 0;
  };
  void on_stored(const WorkOrder& order, const Stored& stored);
  void on_pulled(const WorkOrder& order) {
    on_stored(order, {.holder = order.worker, .budget = workers_.at(order.worker).budget});
  }
  void on_failure(const WorkOrder& order, const FailurePtr& failure);
  /// It has not run, or may run again.
  void on_returned(const WorkOrder& order, int failed_tries);
  /// It has not started, since the worker could not read the result of `input` from `holder`.
  void on_unreadable(const WorkOrder& order, TaskId input, PeerId holder, const Error& why);
  /// Its task has asked for something, and its resume must follow. Returns that task; or 0, if
  /// there is no going on with it.
  TaskId on_suspended(const WorkOrder& order);

  /// Whether each task that is suspended on the worker could start again elsewhere.
  bool can_restart_suspended(PeerId worker);
  /// Returns false unless the fault is the holder's, and the result can be had later.
  bool drop_unreadable(TaskId input, PeerId holder, const Error& why);

 private:
  struct Queued {
    TaskId id;
    Time since;
  };
  struct Node {
    std::size_t workers = 0;
    std::deque<Queued> ready{};  ///< Those that have most of their input here.
    std::set<ObjectId> pulling{};
  };
  struct Worker {
    std::shared_ptr<Node> node;
    bool reads_client = false;
    std::deque<TaskId> assigned{};  ///< At most one of them could run elsewhere.
    std::vector<WorkOrder> drops{};
    std::size_t orders = 0;
    std::size_t pulls = 0;
    Bytes budget = UINT64_MAX;
    bool was_crowded = false;     ///< It ran out of memory while it held objects.
    std::optional<Error> gone{};  ///< It is kept until its orders have ended.
  };

  [[nodiscard]] bool is_present(PeerId worker) const;

  bool hold_up_if_paused(TaskId id, GraphTask& task);
  void release_held_up();

  void enqueue(const Graph::Ready& ready, Time now);
  Node* home_of(const GraphTask& task);
  void assign(TaskId id, Worker& worker);
  void trim_outdated(std::deque<Queued>& queue);
  bool claim(PeerId id, Worker& worker, Time now);
  bool claim_above(PeerId id, Worker& worker, Time now);
  TaskId stage(GraphTask& task, PeerId worker);
  void give_back_claims(Worker& worker);
  bool claim_front(std::deque<Queued>& queue, Worker& worker);
  bool claim_actor(PeerId id, Worker& worker, Time now);
  bool steal(PeerId id, Worker& worker, Time now);
  bool should_hold_back(PeerId id, const Worker& worker);
  void hurry_siblings(TaskId id);

  std::optional<WorkOrder> pull(PeerId id, Worker& worker, TaskId task, TaskId input);
  WorkOrder start(PeerId id, TaskId task_id);
  TaskId close(const WorkOrder& order);
  void forget_if_gone(PeerId worker);

  void drop_actor(TaskId id);
  void unplace_if_actor(TaskId id);
  void log_if_actors(TaskId id, const WorkOrder& order, bool has_failed);
  void abandon(TaskId id, const Error& why);

  Settings settings_;
  Graph graph_;
  ActorTable actors_{graph_};
  Suspensions suspensions_{graph_};
  std::map<std::string, std::shared_ptr<Node>> nodes_;
  std::unordered_map<PeerId, Worker> workers_;
  std::size_t present_ = 0;
  std::deque<Queued> ready_;  ///< Those that any worker can run as well as any other.
  std::deque<Queued> ready_actors_;
  std::size_t queued_ = 0;  ///< The entries of all queues, of which some may be outdated.
  std::unordered_map<PeerId, unsigned> pulls_from_;
  std::size_t freeing_ = 0;  ///< The running tasks that are the last to need a stored result.
  std::set<PeerId> paused_;
  std::set<TaskId> awaited_;
  std::vector<TaskId> held_up_;
  bool is_stuck_ = false;
  ObjectId last_object_;
  Time deadline_ = Time::max();
};

}  // namespace fallow::client
