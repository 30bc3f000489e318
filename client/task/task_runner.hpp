#pragma once

#include <condition_variable>

#include "client/call/dispatcher.hpp"
#include "client/object/object_directory.hpp"
#include "client/task/graph_call.hpp"

namespace fallow::client {

/// Runs a lease's graph on its dispatcher. A caller that submits or waits does that itself, and a
/// thread of its own does it while none does. Thread-safe.
class TaskRunner final : public detail::OwnTaskGraph, public WorkerDirectory {
 public:
  struct Settings {
    Placement::Settings placement;
    std::vector<std::string> transports;
    /// Calls with this timeout may follow.
    std::function<void(Duration)> expect_timeout;
  };

  TaskRunner(Dispatcher& dispatcher, Settings settings);
  ~TaskRunner() override;

  /// Whether it has been used since this was last asked, or has anything on a worker.
  bool needs_lease();
  /// Once the lease has ended, and its calls.
  void close();

  TaskId submit(detail::TaskSpec spec) override;
  TaskId put(std::size_t size, const detail::Fill& fill) override;
  void release(TaskId id) noexcept override;
  bool cancel(TaskId id) override;
  detail::TaskStatus status(TaskId id) override;
  bool wait(TaskId id, Duration limit) override;
  std::optional<detail::Value> get(TaskId id, Duration limit) override;

  TaskId promise() override;
  void fulfil(TaskId id, std::size_t size, const detail::Fill& fill) override;
  void reject(TaskId id, detail::TaskFailure failure) override;
  void watch(TaskId id) override;
  std::vector<TaskId> collect(Duration limit) override;
  bool wait_for_all(Duration limit) override;
  void cancel_all() override;
  std::vector<TaskId> find_unused() override;
  bool save(TaskId id, Duration limit) override;
  detail::SharedName name_of(TaskId id) override;

  void add(const EndpointPtr& worker) override;
  void remove(const EndpointPtr& worker, const Error& why) override;
  void on_signal(const EndpointPtr& worker, const wire::WorkerSignal& signal) override;
  void set_paused(const EndpointPtr& worker, bool is_paused) override;
  void drop_awaited_objects(const EndpointPtr& worker) override;
  KeptState kept_by(const EndpointPtr& worker) override;
  void end(const Error& why) override;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Worker {
    EndpointPtr endpoint;
    bool is_neighbour = false;  ///< It is on this machine.
    std::size_t calls = 0;
    bool is_for_actors = false;
    std::optional<WorkOrder> pull{};  ///< For a call outside the graph.
  };

  Lock enter();
  Graph& graph() { return placement_.graph(); }

  // These need the lock.
  void take_completions();
  void dispatch();
  bool offer_to(PeerId peer, Worker& worker, Time now, bool& is_blocked);
  bool offer_to_all(Time now);
  void reserve_for_actors();
  void answer_wants();
  void end_pull(PeerId peer, bool has_succeeded);
  void send_frees();
  void announce();
  void rouse();
  void drive(Lock& lock, Time deadline);
  template <class Condition>
  bool wait_until(Lock& lock, Duration limit, const Condition& condition);
  bool save(Lock& lock, TaskId id, Duration limit);
  void run();

  Dispatcher& dispatcher_;
  std::function<void(Duration)> expect_timeout_;
  ForkGuard fork_guard_;
  std::size_t own_cpus_;
  ObjectDirectory objects_;
  const std::shared_ptr<CompletionQueue> completions_ = std::make_shared<CompletionQueue>();

  std::mutex mutex_;
  Placement placement_;
  std::map<PeerId, Worker> workers_;
  std::unordered_map<WorkerId, PeerId> peers_;
  std::map<PeerId, wire::WantObject> wants_;
  PeerId last_peer_ = kClientPeer;
  std::deque<GraphCall> calls_;
  std::vector<std::uint64_t> spare_calls_;  ///< Their tags: their places, from 1.
  std::vector<std::uint64_t> tags_;
  std::size_t busy_neighbours_ = 0;
  std::size_t submitted_ = 0;
  bool was_used_ = false;
  bool is_backlogged_ = false;  ///< No worker took what was left when they were last asked.

  // One thread at a time drives: it waits for completions, and takes them.
  bool is_driven_ = false;
  Time wake_at_ = Time::max();
  Duration poll_every_{};
  int waiters_ = 0;
  std::condition_variable changed_;
  bool was_visited_ = false;
  bool is_asleep_ = false;
  bool is_closed_ = false;
  std::condition_variable bell_;
  std::thread thread_;
};

}  // namespace fallow::client
