#pragma once

#include "client/lease/worker_state.hpp"

namespace fallow::client {

/// One grant, as the client sees it: its stream to the executor, and its workers. It does no I/O.
class GrantState : NonMovable {
 public:
  enum class Phase {
    admitting,  ///< The executor has yet to accept it.
    running,
    leaving,  ///< We have released it. Channels stay open until its workers are dead.
    over,
  };

  /// Throws, and adds no action, if the node is of no use to this lease.
  GrantState(const LeaseSpec& spec, GrantNumber number, const v1::LeaseEvent::Grant& grant,
             unsigned first_number, Time now, Actions& out);

  // `is_ready` is the lease's: it has had its `min_workers`.
  void on_event(const v1::HostEvent& event, bool is_ready, Time now, Actions& out);
  void on_deadline(bool is_ready, Time now, Actions& out);
  void on_stream_ended(const std::optional<Error>& error, Actions& out);
  // These do nothing once the worker has gone.
  void on_dialled(WorkerId worker, const std::optional<std::string>& problem, Time now,
                  Actions& out);
  void stop_worker(WorkerId worker, const StopRequest& request, Time now, Actions& out);
  void on_pause_checked(WorkerId worker, const PausedWork& work, Time now, Actions& out);
  /// Gives up as many as `most` of those that want a replacement. Returns how many.
  unsigned give_up_paused(unsigned most, Actions& out);
  [[nodiscard]] bool has_paused() const {
    return std::ranges::any_of(workers_, &WorkerState::is_paused);
  }
  /// Calls that are still out end with `why`.
  void release(const Error& why, Time now, Actions& out);
  /// The same, and `why` becomes its failure.
  void give_up(const Error& why, Time now, Actions& out);

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] const std::string& node() const { return blank_.node; }
  /// Why it is over, unless it was released.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }
  /// Its workers, less those that were reclaimed, or are to be replaced.
  [[nodiscard]] unsigned size() const { return size_; }
  [[nodiscard]] unsigned wanting_replacement() const { return wanting_replacement_; }
  [[nodiscard]] unsigned connected() const { return connected_; }
  [[nodiscard]] Time deadline() const { return deadline_; }
  /// The latest at that position; 0 if there is no such position.
  [[nodiscard]] WorkerId worker_at(std::uint32_t index) const;

 private:
  void make_workers(std::uint32_t count, Time now);
  void dispatch(const v1::HostEvent& event, bool is_ready, Time now, Actions& out);
  void on_admitted(const v1::HostEvent::Admitted& admitted, Time now, Actions& out);
  void finish(Actions& out);
  void recount();
  WorkerState& at(std::uint32_t index);
  [[nodiscard]] bool is_running(WorkerId worker) const {
    return phase_ == Phase::running && worker_at(index_of(worker)) == worker;
  }
  [[nodiscard]] bool can_spare(const WorkerState& worker, bool is_ready) const;

  const LeaseSpec& spec_;
  GrantNumber number_;
  std::uint64_t id_;
  Phase phase_ = Phase::admitting;
  TransportChoice transports_;
  WorkerInfo blank_;  ///< What all of its workers have in common.
  std::vector<WorkerState> workers_;
  CloseReason close_reason_{};  ///< For the channels that are left at its end.
  std::optional<Error> failure_;
  // Kept, since the lease reads these of every grant after every event.
  unsigned size_ = 0;
  unsigned wanting_replacement_ = 0;
  unsigned connected_ = 0;
  Time deadline_;
};

}  // namespace fallow::client
