#pragma once

#include "client/lease/transport_choice.hpp"

namespace fallow::client {

template <class Message>
std::optional<std::string> batch_results_in(const Message& message) {
  return message.has_batch() ? std::optional(message.batch().results()) : std::nullopt;
}

/// One position in a grant, as the client sees it: a worker's life, and then its replacement's. It
/// does no I/O. What a method throws is a reason to give up the whole grant.
///
/// `can_spare` says that the grant has other workers that take calls. They are not given up because
/// this one does not start.
class WorkerState {
 public:
  enum class Phase {
    loading,      ///< The executor is starting it.
    connecting,   ///< It listens, and we try one transport after another.
    connected,    ///< It takes calls.
    stopping,     ///< We have asked the executor to stop it.
    dying,        ///< That takes long, so its channel has been closed meanwhile.
    unreachable,  ///< A guest cannot connect, and waits a moment for news of its death.
    waiting,      ///< It did not start, and is tried again later.
    reclaimed,    ///< The position stays empty.
  };
  /// How long the executor has to confirm that a worker is dead.
  static constexpr Duration kDeathWithin = 5s;

  WorkerState(const LeaseSpec& spec, TransportChoice& transports, WorkerId id, WorkerInfo blank,
              Time now);

  // From the executor.
  void on_preparing(Time now);
  void on_load_failed(const v1::HostEvent::LoadFailed& failure, bool can_spare, Time now,
                      Actions& out);
  void on_listening(const v1::HostEvent::Listening& offer, Time now, Actions& out);
  /// The call that it was to be stopped for has ended after all.
  void on_spared(Time now, Actions& out);
  /// That call has been waiting behind another client's, and has this much time left.
  void on_deferred(Duration left, Time now, Actions& out);
  void on_exited(const v1::HostEvent::Exited& exited, bool can_spare, Time now, Actions& out);
  void on_reclaimed(const v1::HostEvent::Reclaimed& reclaimed, Actions& out);
  void on_paused(const v1::HostEvent::Paused& paused, Time now, Actions& out);
  void on_placed(const v1::HostEvent::Placed& placed, Actions& out);

  void on_asked(Time now, Actions& out);
  void on_throttled(Duration time, Actions& out);
  void on_pause_checked(const PausedWork& work, Time now, Actions& out);
  /// Of one that is paused: has it reclaimed, so that its work starts again elsewhere.
  void give_up(Actions& out);
  /// With no problem, the link is up.
  void on_dialled(const std::optional<std::string>& problem, Time now, Actions& out);
  void on_deadline(bool can_spare, Time now, Actions& out);
  void request_listen(Actions& out) const;
  void stop(StopRequest request, Time now, Actions& out);
  /// Ends its channel, or the try to make one. The phase must change next.
  void disconnect(const CloseReason& reason, Actions& out) const;

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] WorkerId id() const { return id_; }
  [[nodiscard]] const std::string& transport() const { return info_.transport; }
  [[nodiscard]] Time deadline() const { return std::min(deadline_, process_.check_at); }
  /// It has been paused for so long that its work had better start again, if cores are to be had.
  [[nodiscard]] bool wants_replacement() const {
    return process_.pause && process_.pause->wants_replacement && !is_given_up_;
  }
  [[nodiscard]] bool is_paused() const { return process_.pause.has_value(); }
  [[nodiscard]] bool is_given_up() const { return is_given_up_; }
  [[nodiscard]] bool has_channel() const {
    return phase_ == Phase::connected || (phase_ == Phase::stopping && process_.connected_at);
  }

 private:
  struct Pause {
    v1::HostEvent::Paused news;
    Time since;
    bool wants_replacement = false;
    bool is_needed = false;  ///< Its node has been told so.
  };

  /// What is forgotten when the worker is replaced.
  struct Process {
    std::optional<Time> connected_at{};
    std::optional<StopRequest> stop{};
    /// One that came meanwhile. It is most likely caused by the stop, and counts only if that is
    /// declined.
    std::optional<StopRequest> next_stop{};
    /// The call for which the executor last declined to stop it.
    std::uint64_t spared_call = 0;
    Time spared_at{};
    std::uint64_t deferred_call = 0;
    Time deferred_until{};
    std::optional<Pause> pause{};
    Duration throttled{};  ///< In all.
    /// Its node has asked for its cores, and it is ending the calls that it has.
    std::optional<Time> asked_at{};
    Time check_at = Time::max();  ///< For what depends on it, in either case.
  };

  void enter(Phase phase, Time deadline = Time::max());
  void forget_process();
  void begin_loading(Time now);
  void restart(Time now, Actions& out);
  void pass_over(const std::string& why, Time now, Actions& out);
  void send_stop(StopRequest request, Actions& out);
  void resume(Time deadline, Time now, Actions& out);
  [[nodiscard]] std::optional<Duration> patience_for(const PausedWork& work) const;
  void answer_ask(const PausedWork& work, Time now, Actions& out);
  void say_needed(Actions& out) const;
  void forget_pause();
  void on_slow_death(Time now, Actions& out);
  [[nodiscard]] std::uint64_t call_being_stopped() const;
  [[nodiscard]] CloseReason explain(const v1::HostEvent::Exited& exited) const;
  [[nodiscard]] std::optional<Error> why_not_restart(const v1::HostEvent::Exited& exited,
                                                     const std::string& cause, Time now);

  const LeaseSpec& spec_;
  TransportChoice& transports_;
  WorkerId id_;
  Phase phase_ = Phase::loading;
  Time deadline_;
  WorkerInfo info_;
  Process process_;
  bool is_given_up_ = false;  ///< The position is about to be reclaimed.
  /// How many workers in a row have died here before they were of any use.
  int failed_starts_ = 0;
  Duration restart_delay_{};
};

}  // namespace fallow::client
