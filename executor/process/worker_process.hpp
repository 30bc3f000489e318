#pragma once

#include "common/wire/control.hpp"
#include "executor/process/launcher.hpp"
#include "executor/process/oom_watch.hpp"
#include "executor/process/output_pipes.hpp"
#include "executor/process/signaling_relay.hpp"
#include "executor/process/worker_pages.hpp"

namespace fallow::executor {

/// One worker, as the executor holds it. It runs a user's code, so nothing it says is trusted.
class WorkerProcess : NonMovable {
 public:
  struct Handlers {
    std::function<void(const wire::Report&)> on_report = [](const auto&) {};
    OutputPipes::Receiver on_output = [](const auto&) {};
    /// It has been reclaimed, and is not dead at the deadline.
    Task on_stuck = [] {};
    Task on_frozen = [] {};
    /// Comes last, and may destroy the worker.
    std::function<void(const WorkerExit&)> on_exit = [](const auto&) {};
    SignalingRelay::Receiver of_signals{};
  };

  /// How long a function has after SIGTERM, where a job may be waiting for its cores.
  static constexpr Duration kCleanUpBeforeJob = 100ms;

  WorkerProcess(Launcher& launcher, EventLoop& loop);
  ~WorkerProcess();

  /// Comes before `load`, if the worker is to be in a sandbox. Returns the socket for its requests.
  PacketSocket enter(const wire::ProcessConfig& outside, Bytes memory, const wire::Enter& entry);
  /// Holds it to the process config's CPUs and to `memory`, and has it load the code, which is -1
  /// for an image.
  void load(wire::ProcessConfig process_config, Bytes memory, const wire::Load& load, int code);
  void listen(const wire::Listen& listen);
  void pass_on(const std::string& signal);
  void confirm_output(std::uint64_t mark) { output_.confirm(mark); }
  /// A function that is running gets SIGTERM first, and a while to clean up. So does any worker
  /// under a wrapper, which has results to write.
  void stop() { stop_as(Cause::stopped); }
  void stop_for_scratch(Bytes limit);

  // Each of these is about the channel of one guest of the lease, or with 0 of its owner.
  /// Returns false, and spares it, if it has started a later call.
  bool stop_in_call(std::uint32_t guest, std::uint64_t number);
  /// The client still waits for this call. Stops the worker if it has been in none for a while.
  void suspect(std::uint32_t guest, std::uint64_t number);

  /// Lets it start no other call, and kills it once its call is over or `grace` has passed. It
  /// then counts as exited only when all that it started is dead too. A store has all of `grace`.
  void reclaim(Duration grace, Duration death_deadline);
  [[nodiscard]] bool is_stuck() const { return reclaim_ == Reclaim::stuck; }
  [[nodiscard]] bool can_move() const;
  [[nodiscard]] bool can_freeze() const;
  [[nodiscard]] Bytes resident_memory() const;
  /// Stops it, with all that it started. If it is stopped meanwhile, it gets no SIGTERM.
  void freeze();
  void thaw();
  [[nodiscard]] bool is_frozen() const { return is_frozen_; }
  /// Freezes it for so long from now, unless it is to pause or to end. It keeps its cores.
  void throttle(Duration time);
  /// Moves it, with all that it started.
  void move_to(const std::vector<int>& cpus);
  void keep_spare_to(const std::vector<int>& cpus) const;

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] int pid() const { return pid_; }
  /// The worker, and what it has started.
  [[nodiscard]] std::vector<pid_t> processes() const;
  WorkerPages& pages() { return pages_; }
  [[nodiscard]] const WorkerPages& pages() const { return pages_; }

  Handlers handlers;

 private:
  using Cause = WorkerExit::Cause;
  enum class Reclaim { none, under_way, stuck };

  [[nodiscard]] bool is_reclaimed() const { return reclaim_ != Reclaim::none; }
  void stop_as(Cause cause);
  void kill();
  void await_frozen();
  void end_throttle();
  /// One that is to freeze or to die must not wait for a core, since a job waits for it.
  void set_yielding(bool yields);
  void kill_within(Duration time);
  void assign(wire::ProcessConfig process_config, Bytes memory);
  [[nodiscard]] WorkerExit explain(const launch::Ended& ended) const;
  void add_fault(WorkerExit& exit) const;
  [[nodiscard]] bool may_be_jobs_end(const launch::Ended& ended) const;
  void order(const wire::Order& order, std::span<const int> fds);
  void on_event(const launch::Event& event);
  void clear_out_store();
  void watch_last_call(Time grace_ends, bool was_idle);
  void finish(const launch::Ended& ended);
  bool read_report();

  Launcher& launcher_;
  EventLoop& loop_;
  std::uint64_t id_ = 0;
  bool is_yielding_ = false;
  int pid_ = 0;
  std::optional<Cause> stopping_;
  bool is_stopped_for_a_call_ = false;
  Reclaim reclaim_ = Reclaim::none;
  bool is_in_a_sandbox_ = false;
  bool is_store_ = false;
  bool is_wrapped_ = false;
  bool is_debugged_ = false;
  bool has_listened_ = false;  ///< Only then does it heed the terminator.
  bool has_data_limit_ = false;
  bool is_frozen_ = false;  ///< Or freezing.
  std::vector<int> moved_to_;
  Bytes memory_ = 0;
  std::optional<Time> died_at_;
  int reports_owed_ = 0;
  PacketSocket control_;
  std::optional<OomWatch> oom_watch_;
  /// A byte in it sends SIGTERM, in any sandbox, and with no pid that root would have to trust.
  Pipe terminator_;
  bool is_terminated_ = false;
  Time kill_at_ = Time::max();
  Bytes scratch_limit_ = 0;
  WorkerPages pages_;
  OutputPipes output_;
  std::optional<SignalingRelay> relay_;
  Subscription control_watch_;
  Subscription kill_;
  Subscription grace_;
  Subscription freezing_;
  Subscription throttle_;  ///< Set while it is frozen only for a job's sake.
  Subscription deadline_;
  Subscription ending_;
};

}  // namespace fallow::executor
