#pragma once

#include "executor/allocator/reclaim_plan.hpp"
#include "executor/grant/grant_state.hpp"
#include "tests/unit/simulation/network.hpp"

namespace fallow::sim {

using HostStream = Stream<v1::HostRequest, v1::HostEvent>;

/// A worker. Its counts are what its pages would say.
struct Process {
  bool is_alive = true;
  bool may_start_calls = true;
  bool has_listened = false;
  bool is_frozen = false;
  std::optional<Time> in_call_since{};
  Time idle_since{};
  std::vector<Task> when_thawed{};
  std::optional<executor::WorkerExit::Cause> killed_as{};
  executor::CallsByClient calls{{executor::kOwner, {}}};
  std::function<void(executor::ClientId)> on_connected{};
};

/// Where each listening worker can be dialled, and for whom it listens.
using Endpoints = std::vector<std::pair<std::shared_ptr<Process>, executor::ClientId>>;

/// The executor's real GrantState, with simulated processes.
class Session : public std::enable_shared_from_this<Session> {
 public:
  using Cause = executor::WorkerExit::Cause;

  /// With no pause the worker has been reclaimed.
  using FreeCores = std::function<void(unsigned worker, std::optional<executor::Pause> pause)>;
  static constexpr Bytes kResident = kGiB / 2;

  Session(Network& network, Endpoints& endpoints, const executor::Grant& grant,
          FreeCores free_cores, Task on_facts_changed)
      : state(grant),
        processes(grant.workers),
        network_(network),
        endpoints_(endpoints),
        free_cores_(std::move(free_cores)),
        on_facts_changed_(std::move(on_facts_changed)) {}

  void add_client(HostStream& stream, executor::ClientId client) {
    clients[client] = stream.shared_from_this();
    stream.server.on_message = [=, this](const auto& request) { on_request(client, request); };
    stream.server.on_end = [=, this](const auto&) {
      client == executor::kOwner ? apply(state.end({})) : remove_guest(client);
    };
    if (client != executor::kOwner) return apply(state.add_guest(client));
    v1::HostEvent event;
    event.mutable_admitted();
    stream.send_down(event);
  }

  /// Unless the session has gone by then.
  void soon(const Task& task) {
    network_.soon([weak = weak_from_this(), task] {
      if (const auto self = weak.lock()) task();
    });
  }

  void apply(const executor::Actions& actions) {
    for (const executor::Action& action : actions)
      std::visit([this](const auto& order) { perform(order); }, action);
  }

  void kill(unsigned worker, Cause cause) {
    const std::shared_ptr<Process> process = processes.at(worker);
    if (!process || process->killed_as) return;
    process->killed_as = cause;
    process->may_start_calls = false;
    const Task die = [=, this, weak = weak_from_this()] {
      process->is_alive = false;
      if (weak.expired()) return;
      processes[worker] = nullptr;
      apply(state.on_exit(worker, {.cause = cause, .calls = process->calls}, 0s, network_.now()));
    };
    if (!network_.fault(20)) return network_.soon(die);
    ++network_.counts["slow deaths"];
    network_.after(network_.pick(70) * 1s, die);
    soon([=, this] {
      if (processes[worker] == process) apply(state.on_stuck(worker, 0, process->calls));
    });
  }

  executor::WorkerFacts facts_of(unsigned worker) {
    const auto& process = processes.at(worker);
    if (!process || process->killed_as || !process->has_listened) return {};
    const bool can_pause = state.may_pause() &&
                           (process->is_frozen || process->calls.at(executor::kOwner).started > 0);
    return {true, can_pause, kResident,
            std::max(progress_of(*process), Duration(state.is_needed(worker) ? 1 : 0))};
  }
  executor::WorkerUse use_of(unsigned worker) {
    const auto& process = processes.at(worker);
    if (!process || process->killed_as) return {};
    const Time now = network_.now();
    return state.use_of(worker, true, process->in_call_since ? 0s : now - process->idle_since, now);
  }

  // As GrantSession has them.
  [[nodiscard]] std::vector<unsigned> leaving() const { return state.leaving(); }
  [[nodiscard]] std::vector<unsigned> freezing() const { return state.freezing(); }
  void reclaim(unsigned worker, const std::string& why, Duration grace) {
    apply(state.reclaim(worker, why, grace, network_.now()));
  }
  void pause(unsigned worker, const std::string& why) {
    apply(state.pause(worker, why, network_.now()));
  }
  void yield(unsigned worker, const std::string& why, bool is_for_share) {
    ++network_.counts[why.starts_with("another user") ? "yields for a share" : "yields in a lease"];
    is_yielding_ = true;
    apply(state.yield(worker, true, why, is_for_share, network_.now()));
    is_yielding_ = false;
  }
  void on_placed(unsigned worker) { apply(state.on_placed(worker, {}, network_.now())); }

  executor::GrantState state;
  std::vector<std::shared_ptr<Process>> processes;
  std::map<executor::ClientId, std::shared_ptr<HostStream>> clients;
  executor::ClientId last_guest = 0;

 private:
  [[nodiscard]] Duration progress_of(const Process& process) const {
    return process.in_call_since ? network_.now() - *process.in_call_since + 1ns : 0s;
  }

  /// No request of a real client may make the state throw.
  void on_request(executor::ClientId client, const v1::HostRequest& request) {
    if (state.phase() >= executor::GrantState::Phase::ending) return;
    if (request.has_restart())
      return apply(state.restart(request.restart().worker(), request.restart().transport()));
    if (request.has_stop()) return stop(client, request.stop());
    if (request.has_give_up()) {
      ++network_.counts["paused workers given up"];
      return apply(state.give_up(request.give_up().worker(), 0s, network_.now()));
    }
    if (request.has_needed()) {
      state.on_needed(request.needed(), network_.now());
      return on_facts_changed_();
    }
    if (request.has_check_use()) return report_use();
    const v1::HostRequest::Listen& wanted = request.listen();
    if (client == executor::kOwner) return listen(wanted.worker(), client, wanted.transport());
    apply(state.request_listen(client, wanted.worker(), wanted.transport(), network_.now()));
  }

  void report_use() {
    // Or no lease would ever reach its time limit.
    if (network_.pick(8) != 0) return;
    v1::HostEvent event;
    event.set_in_use(true);
    clients.at(executor::kOwner)->send_down(event);
  }

  void stop(executor::ClientId client, const v1::HostRequest::Call& call) {
    const auto& process = processes.at(call.worker());
    if (!process || !process->calls.contains(client)) return;
    if (call.number() == 0 || process->calls.at(client).started <= call.number())
      return kill(call.worker(), Cause::stopped);
    ++network_.counts["spared workers"];
    v1::HostEvent event;
    event.set_spared(call.worker());
    clients.at(client)->send_down(event);
  }

  void remove_guest(executor::ClientId guest) {
    apply(state.on_guest_leaving(guest, network_.now()));
    state.remove_guest(guest);
    clients.extract(guest).mapped()->close_down({});
  }

  void listen(unsigned worker, executor::ClientId client, const std::string& transport) {
    const std::shared_ptr<Process> process = processes.at(worker);
    if (!process) return;
    process->calls.try_emplace(client);
    soon([=, this] {
      if (process->killed_as || !clients.contains(client) || network_.fault(100)) return;
      process->has_listened = true;
      state.on_listening(worker, network_.now());
      v1::HostEvent event;
      event.mutable_listening()->set_worker(worker);
      event.mutable_listening()->set_transport(transport);
      event.mutable_listening()->set_endpoint(std::to_string(endpoints_.size()));
      endpoints_.emplace_back(process, client);
      clients.at(client)->send_down(event);
    });
  }

  void perform(const executor::action::StartWorker& order) {
    const unsigned worker = order.worker;
    insist(!processes.at(worker), "a position has one process at a time");
    Process& process = *(processes[worker] = std::make_shared<Process>());
    process.on_connected = [=, this, weak = weak_from_this(), &process](executor::ClientId client) {
      if (!weak.expired() && processes[worker].get() == &process)
        apply(state.on_connected(worker, client, network_.now()));
    };
    if (network_.fault(60)) return kill(worker, Cause::crashed_loading);
    listen(worker, executor::kOwner, order.transport);
  }
  void perform(const executor::action::ListenForGuest& order) {
    listen(order.worker, order.guest, order.transport);
  }
  void perform(const executor::action::StopWorker& order) { kill(order.worker, Cause::stopped); }
  void perform(const executor::action::ReclaimWorker& order) {
    kill(order.worker, Cause::reclaimed);
  }
  void perform(const executor::action::FreezeWorker& order) {
    const std::shared_ptr<Process> process = processes.at(order.worker);
    process->is_frozen = true;
    if (network_.fault(10) || (is_yielding_ && network_.pick(5) == 0)) return;
    soon([=, this] {
      if (process->killed_as) return;
      apply(state.on_frozen(order.worker, {kResident, process->calls, progress_of(*process)},
                            network_.now()));
    });
  }
  void perform(const executor::action::HoldPaused& order) {
    free_cores_(order.worker, order.pause);
  }
  void perform(const executor::action::RunWorker& order) {
    ++network_.counts[processes.at(order.worker)->is_frozen ? "resumed workers" : "moved workers"];
    thaw(*processes.at(order.worker));
  }
  void perform(const executor::action::CancelFreeze& order) {
    ++network_.counts["cancelled freezes"];
    on_facts_changed_();
    if (state.phase_of(order.worker) == executor::GrantState::WorkerPhase::running)
      thaw(*processes.at(order.worker));
  }
  void thaw(Process& process) {
    process.is_frozen = false;
    for (const Task& task : std::exchange(process.when_thawed, {})) network_.soon(task);
  }
  void perform(const executor::action::FreeCores& order) {
    insist(!processes.at(order.worker), "cores are freed only once their worker is dead");
    ++network_.counts["reclaims"];
    free_cores_(order.worker, {});
  }
  void perform(const executor::action::Send& order) {
    if (order.event.has_asked()) ++network_.counts["workers asked for"];
    clients.at(order.client)->send_down(order.event);
  }
  void perform(const executor::action::Record& /*order*/) {}

  Network& network_;
  Endpoints& endpoints_;
  FreeCores free_cores_;
  Task on_facts_changed_;
  bool is_yielding_ = false;  ///< A freeze may then fail even where nothing else does.
};

}  // namespace fallow::sim
