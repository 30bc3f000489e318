#pragma once

#include "client/lease/grant_source.hpp"
#include "client/lease/grant_state.hpp"

namespace fallow::client {

/// One lease's life at the client. Events and a clock go in, actions come out. It does no I/O, and
/// is not thread-safe. Its first `on_tick` makes the first request.
class LeaseState : NonMovable {
 public:
  enum class Phase {
    requesting,  ///< The manager has yet to find room for `min_workers`.
    starting,    ///< Those have yet to connect.
    running,
    refilling,  ///< It takes calls, and lacks some of its workers.
    releasing,  ///< It takes no calls, and some workers may still be alive.
    ended,
  };

  /// It is renewed for as long as it `has_work`; and if it is shared, while anybody calls.
  LeaseState(const LeaseSpec& spec, std::function<bool()> has_work, std::uint32_t seed, Time now);

  // From the manager.
  Actions on_lease_event(const v1::LeaseEvent& event, Time now);
  Actions on_request_ended(const std::optional<Error>& error, Time now);
  Actions on_extend_answered(const std::optional<Error>& error, Time now);

  // From an executor.
  Actions on_host_event(GrantNumber grant, const v1::HostEvent& event, Time now);
  Actions on_stream_ended(GrantNumber grant, const std::optional<Error>& error, Time now);

  // From the driver.
  Actions on_dialled(WorkerId worker, const std::optional<std::string>& problem, Time now);
  Actions stop_worker(WorkerId worker, const StopRequest& request, Time now);
  Actions on_pause_checked(WorkerId worker, const PausedWork& work, Time now);
  Actions give_up_grant(GrantNumber grant, const Error& why, Time now);
  /// `number` is not 0, and comes back in an AnswerExtend.
  Actions extend(std::uint64_t number, Duration more, Time now);
  Actions end(const Error& why, Time now);
  Actions on_tick(Time now);
  /// When `on_tick` next has something to do.
  [[nodiscard]] Time next_deadline() const;

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] LeaseStatus status() const;
  [[nodiscard]] std::optional<Time> ends() const { return term_.ends(); }
  /// Some of its cores have gone to another user's share, and it has yet to get them back.
  [[nodiscard]] bool is_short_for_share() const { return shortage_.is_for_share; }
  /// The latest at that position; 0 if there is no such position.
  [[nodiscard]] WorkerId worker_at(GrantNumber grant, std::uint32_t index) const;

 private:
  /// A time without the workers that the lease needs: `min_workers` at first, and then one.
  struct Shortage {
    Time since;
    bool is_over = false;
    /// Cores have been reclaimed since the lease last had all of its workers.
    bool is_from_reclaim = false;
    bool is_for_share = false;  ///< That must cost no call.
    bool is_refusing = false;
    bool was_reported = false;
    Time announce_at = Time::max();
    Time give_up_at = Time::max();
  };

  [[nodiscard]] bool is_ready() const {
    return phase_ == Phase::running || phase_ == Phase::refilling;
  }
  template <class Change>
  Actions change_grant(GrantNumber number, Time now, const Change& change);
  void take_up(const v1::LeaseEvent::Grant& grant, Time now, Actions& out);
  void replace_paused(Actions& out);
  void remove_if_over(GrantNumber number, Time now, Actions& out);
  void on_grant_failed(const std::string& node, const Error& why, Time now, Actions& out);
  void on_reclaim(const std::string& why, Time now, Actions& out);
  void check_use(Actions& out) const;
  void send_extension(Time now, Actions& out);
  void review(Time now, Actions& out);
  void give_up_waiting(Time now, Actions& out);
  void end(const Error& why, Time now, Actions& out);

  const LeaseSpec& spec_;
  Phase phase_ = Phase::requesting;
  std::unique_ptr<GrantSource> source_;
  LeaseTerm term_;
  std::map<GrantNumber, GrantState> grants_;
  GrantNumber last_grant_ = 0;
  unsigned workers_numbered_ = 0;
  bool has_had_a_worker_ = false;
  Shortage shortage_;
  std::optional<Error> why_ended_;
};

}  // namespace fallow::client
