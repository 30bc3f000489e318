#pragma once

#include <fallow/error.hpp>
#include <variant>

#include "executor/allocator/reclaim_plan.hpp"
#include "executor/grant/listen_queue.hpp"
#include "fallow/v1/executor.pb.h"
#include "fallow/v1/manager.pb.h"

namespace fallow::executor {

/// What a GrantState asks its driver to do. It does so in order.
namespace action {

struct StartWorker {
  unsigned worker;
  std::string transport;
};
struct ListenForGuest {
  unsigned worker;
  ClientId guest;
  std::string transport;
};
struct StopWorker {
  unsigned worker;
};
/// It may start no other call, and a running one has `grace` to finish.
struct ReclaimWorker {
  unsigned worker;
  Duration grace;
};
struct FreezeWorker {
  unsigned worker;
};
/// It would not freeze, and keeps its cores.
struct CancelFreeze {
  unsigned worker;
};
/// It is frozen, and needs no cores.
struct HoldPaused {
  unsigned worker;
  Pause pause;
};
/// Moves it to the cores that it now has, and thaws it.
struct RunWorker {
  unsigned worker;
};
/// A reclaimed worker is dead.
struct FreeCores {
  unsigned worker;
};
struct Send {
  ClientId client;
  v1::HostEvent event;
};
/// For the log and, if it has a kind, for the operator's page.
struct Record {
  std::string line;
  std::optional<v1::Incident::Kind> kind{};
  std::string detail{};
};

}  // namespace action

using Action = std::variant<action::StartWorker, action::ListenForGuest, action::StopWorker,
                            action::ReclaimWorker, action::FreezeWorker, action::CancelFreeze,
                            action::HoldPaused, action::RunWorker, action::FreeCores, action::Send,
                            action::Record>;
using Actions = std::vector<Action>;

/// An admitted grant's life on its node. Events and a clock go in, actions come out. It does no
/// I/O. A client's request that makes no sense throws, and changes nothing.
class GrantState {
 public:
  enum class Phase {
    fetching_code,
    running,
    ending,  ///< Its workers are being killed.
    over,    ///< They are dead. Only `on_tick` leads here.
  };
  enum class WorkerPhase {
    vacant,  ///< It has no process, and the client may ask for one.
    running,
    freezing,
    paused,
    reclaiming,  ///< Its call has the grace to finish.
    stuck,       ///< It was killed and will not die. Its clients have been told that it is gone.
    vacating,    ///< It has no process, and its cores are about to be freed.
    reclaimed,
  };

  /// The allocator may extend `grant` meanwhile.
  explicit GrantState(const Grant& grant) : grant_(grant), workers_(grant.workers) {}
  void set_longest_pause(Duration longest) { longest_pause_ = longest; }

  // From the owner.
  Actions on_code_ready(const std::string& transport);
  Actions restart(unsigned worker, const std::string& transport);
  /// `grace` is for a worker that has been resumed since.
  Actions give_up(unsigned worker, Duration grace, Time now);

  void on_needed(unsigned worker, Time now);

  // From guests.
  Actions add_guest(ClientId guest);
  Actions request_listen(ClientId guest, unsigned worker, const std::string& transport, Time now);
  /// It gets no more turns, and hears of workers' ends until `remove_guest`.
  Actions on_guest_leaving(ClientId guest, Time now);
  void remove_guest(ClientId guest) { guests_.erase(guest); }

  // From workers.
  /// It has loaded the code.
  void on_listening(unsigned worker, Time now);
  Actions on_connected(unsigned worker, ClientId client, Time now);
  Actions on_frozen(unsigned worker, const FrozenWorker& frozen, Time now);
  Actions on_stuck(unsigned worker, int pid, const CallsByClient& calls);
  /// `grace` is for the others, if they must go because of it.
  Actions on_exit(unsigned worker, const WorkerExit& exit, Duration grace, Time now);

  Actions pause(unsigned worker, const std::string& why, Time now);
  /// Frees its cores in the way that `use_of` gives, if it can at no cost to a call.
  Actions yield(unsigned worker, bool can_freeze, const std::string& why, bool is_for_share,
                Time now);
  /// The allocator has given it these CPUs.
  Actions on_placed(unsigned worker, const std::vector<int>& cpus, Time now);
  /// Takes a worker's cores back for good. A second call can only shorten the grace.
  Actions reclaim(unsigned worker, const std::string& why, Duration grace, Time now);
  /// With no error, the client has released it.
  Actions end(const std::optional<Error>& why);
  Actions on_tick(Time now);
  /// When `on_tick` next has something to do.
  [[nodiscard]] Time next_deadline() const;

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] WorkerPhase phase_of(unsigned worker) const { return workers_.at(worker).phase; }
  [[nodiscard]] const std::optional<Error>& why_ended() const { return why_ended_; }
  /// The workers that are being reclaimed, and whose cores the allocator still holds.
  [[nodiscard]] std::vector<unsigned> leaving() const;
  [[nodiscard]] std::vector<unsigned> freezing() const;
  [[nodiscard]] bool may_pause() const { return longest_pause_ > 0s; }
  /// Whether its client waits for it, though it may be in no call.
  [[nodiscard]] bool is_needed(unsigned worker) const {
    return workers_.at(worker).is_frozen() && workers_[worker].needed_at;
  }
  /// `idle_time` is how long it is known to have had no call.
  [[nodiscard]] WorkerUse use_of(unsigned worker, bool can_freeze, Duration idle_time,
                                 Time now) const;
  /// Throws unless the grant has it.
  void check_worker(unsigned worker) const;

 private:
  struct Worker {
    WorkerPhase phase = WorkerPhase::vacant;
    std::string why_reclaimed{};
    bool is_for_share = false;
    /// It is freezing, or its client has been asked for it, and no job waits for that.
    bool is_yielding = false;
    bool was_idle_in_pause = false;
    std::optional<Time> running_since{};
    std::optional<Time> needed_at{};  ///< When its client last said so.
    Time grace_ends = Time::max();
    Time pause_ends = Time::max();  ///< While it freezes, when that must be over.
    /// A death that counts as a crash only once the client has asked for a new worker. A client's
    /// own death ends its workers before we hear of it.
    std::optional<action::Record> unconfirmed_crash{};
    ListenQueue listen_queue{};

    [[nodiscard]] bool is_frozen() const {
      return phase == WorkerPhase::freezing || phase == WorkerPhase::paused;
    }
    [[nodiscard]] bool has_process() const {
      return phase >= WorkerPhase::running && phase <= WorkerPhase::stuck;
    }
  };

  Actions freeze(unsigned worker, Time now);
  void advance_queue(unsigned worker, Time now, Actions& out);
  void send_to_all(const std::function<v1::HostEvent(ClientId)>& event_for, Actions& out) const;
  void report_exit(unsigned worker, const WorkerExit& exit, Actions& out);
  void report_reclaim(unsigned worker, const CallsByClient& calls, Actions& out) const;
  void reclaim(unsigned worker, const std::string& why, Duration grace, Time now, Actions& out);
  void vacate(unsigned worker, const CallsByClient& calls, bool was_reported, Actions& out);
  void end(const std::optional<Error>& why, Actions& out);
  [[nodiscard]] bool is_empty() const;

  const Grant& grant_;
  Phase phase_ = Phase::fetching_code;
  std::vector<Worker> workers_;
  std::set<ClientId> guests_;
  Duration longest_pause_{};
  Bytes shared_memory_of_dead_ = 0;
  std::optional<Error> why_ended_;
};

}  // namespace fallow::executor
