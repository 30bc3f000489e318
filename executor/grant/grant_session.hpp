#pragma once

#include <deque>

#include "common/rpc/stream.hpp"
#include "executor/allocator/reclaim_plan.hpp"
#include "executor/cache/code_cache.hpp"
#include "executor/cache/layer_fetcher.hpp"
#include "executor/grant/grant_state.hpp"
#include "executor/grant/usage_meter.hpp"
#include "executor/grant/worker_starter.hpp"

namespace fallow::executor {

class GrantSession;
/// By grant.
using Sessions = std::map<std::uint64_t, GrantSession*>;

/// Drives a GrantState: gives it the events of its clients' streams and its workers' processes, and
/// carries out its actions. Whatever fails in it ends this grant, and nothing else.
class GrantSession : NonMovable {
 public:
  struct Handlers {
    /// A reclaimed worker is dead. The allocator must free its cores.
    std::function<void(unsigned worker)> on_reclaimed;
    std::function<void(unsigned worker, Pause pause)> on_paused;
    /// A worker is stuck, will not freeze, or is needed, so the node must plan again.
    Task on_facts_changed;
    /// The grant has ended, and its last worker is dead. It may destroy the session.
    Task on_over;
    /// A worker has been started, or has said its pid.
    Task on_worker;
    std::function<void(Duration)> on_throttled;
    std::function<void(v1::Incident)> on_incident;
  };

  GrantSession(const Grant& grant, rpc::StreamPtr<v1::HostEvent> stream, const Settings& settings,
               EventLoop& loop, Handlers handlers);

  /// Throws if the cache has no room for the code. The caller must then `end` it.
  void start(const v1::HostRequest::Start& start, std::unique_ptr<WorkerStarter> starter,
             CodeCache& cache);
  void on_request(const v1::HostRequest& request);
  /// Kills the workers. The clients hear `why` once they are dead.
  void end(const std::optional<Error>& why) { carry_out(state_.end(why)); }

  WorkerFacts facts_of(unsigned worker);
  WorkerUse use_of(unsigned worker);
  void yield(unsigned worker, const std::string& why, bool is_for_share);
  void pause(unsigned worker, const std::string& why) {
    carry_out(state_.pause(worker, why, Clock::now()));
  }
  /// Freezes it for so long, and tells its clients. With 0 it runs.
  void throttle(unsigned worker, Duration time);
  /// The allocator has given it other cores.
  void on_placed(unsigned worker);
  /// Takes a worker's cores back for good. A running call has `grace` to finish.
  void reclaim(unsigned worker, const std::string& why, Duration grace) {
    carry_out(state_.reclaim(worker, why, grace, Clock::now()));
  }
  void reclaim_all(const std::string& why, Duration grace);

  /// Throws unless the lease is shared, this is its secret, and the node has room.
  void check_guest(const std::string& secret, const Sessions& on_node) const;
  ClientId add_guest(rpc::StreamPtr<v1::HostEvent> stream);
  /// What it throws ends only that guest's stream.
  void on_guest_request(ClientId guest, const v1::HostRequest& request);
  /// The guest's stream ends once no worker runs a call of its.
  void remove_guest(ClientId guest);

  [[nodiscard]] const Grant& grant() const { return grant_; }
  /// Null if it has died, perhaps while a request was on its way.
  WorkerProcess* process_at(unsigned worker, ClientId client = kOwner);
  [[nodiscard]] std::vector<WorkerProcess*> workers() const;
  [[nodiscard]] std::vector<WorkerProcess*> stuck_workers() const;
  /// The workers that are being reclaimed, and are not dead yet.
  [[nodiscard]] std::vector<unsigned> leaving() const { return state_.leaving(); }
  [[nodiscard]] std::vector<unsigned> freezing() const { return state_.freezing(); }
  /// Empty if its workers have the node's /tmp.
  [[nodiscard]] std::string private_folder() const {
    return starter_ ? starter_->private_folder() : "";
  }
  [[nodiscard]] bool is_about_to_end() const { return is_ending() && workers().empty(); }
  [[nodiscard]] v1::GrantUsage usage() const;

 private:
  struct Guest {
    rpc::StreamPtr<v1::HostEvent> stream;
    Subscription leaving{};
    std::optional<Error> why_leaving{};
  };
  struct Worker {
    std::unique_ptr<WorkerProcess> process;
    std::unique_ptr<LayerFetcher> fetcher;
  };

  [[nodiscard]] bool is_ending() const { return state_.phase() >= GrantState::Phase::ending; }
  void guarded(const Task& step);
  void carry_out(Actions actions);
  void on_tick();
  void send(ClientId client, v1::HostEvent event);

  void perform(const action::StartWorker& order);
  void perform(const action::ListenForGuest& order);
  void perform(const action::StopWorker& order);
  void perform(const action::ReclaimWorker& order);
  void perform(const action::FreezeWorker& order) { process_at(order.worker)->freeze(); }
  void perform(const action::CancelFreeze& order);
  void perform(const action::HoldPaused& order);
  void perform(const action::RunWorker& order);
  void perform(const action::FreeCores& order);
  void perform(action::Send& order) { send(order.client, std::move(order.event)); }
  void perform(const action::Record& order);

  void handle(const v1::HostRequest& request);
  void handle_call_request(ClientId client, const v1::HostRequest& request);
  [[nodiscard]] UsageMeter::Work work_of_living() const;
  void report_use();
  void on_code_change();
  void await_guests_calls(ClientId guest, Time grace_ends);

  WorkerProcess::Handlers handlers_for(unsigned worker);
  LayerFetcher::Handlers fetcher_handlers_for(unsigned worker);
  void on_report(unsigned worker, const wire::LoadFailed& failure);
  void on_report(unsigned worker, const wire::Listening& listening);
  void on_report(unsigned worker, const wire::ClientConnected& connected);
  void on_report(unsigned worker, const wire::Abandoned& abandoned);
  void on_exit(unsigned worker, WorkerExit exit);

  const Grant& grant_;
  const Settings& settings_;
  EventLoop& loop_;
  Handlers handlers_;
  GrantState state_{grant_};
  std::deque<Action> actions_;  ///< The first is being carried out.
  UsageMeter meter_{grant_};
  rpc::StreamPtr<v1::HostEvent> stream_;  ///< The owner's.
  std::map<ClientId, Guest> guests_;
  ClientId last_guest_ = kOwner;
  std::unique_ptr<WorkerStarter> starter_;
  std::unique_ptr<CodeCache::Claim> code_;  ///< An image has none.
  std::vector<Worker> workers_;
  Subscription tick_;
};

}  // namespace fallow::executor
