#pragma once

#include "executor/allocator/fit_workers.hpp"
#include "tests/unit/simulation/manager.hpp"
#include "tests/unit/simulation/session.hpp"

namespace fallow::sim {

/// The real allocator, with what the executor's service does around it.
class Node final : NodeOrders {
 public:
  static constexpr unsigned kCores = 3;
  static constexpr Bytes kMemory = 6 * kGiB;

  Node(std::string name, Network& network, Manager& manager, Endpoints& endpoints)
      : name_(std::move(name)), network_(network), manager_(manager), endpoints_(endpoints) {
    attach();
  }

  std::shared_ptr<HostStream> host() {
    const auto stream = std::make_shared<HostStream>(network_);
    stream->server.on_message = [this, own = stream.get()](const v1::HostRequest& first) {
      first.has_join() ? join(*own, first.join().grant()) : await_offer(*own, first.start());
    };
    return stream;
  }

  // Faults.

  void cut_manager() { manager_stream_->cut(); }
  void crash() {
    for (const auto& [id, session] : std::exchange(sessions_, {})) {
      for (const auto& process : session->processes) {
        if (process) process->is_alive = false;
      }
      for (const auto& [client, stream] : session->clients) {
        stream->server.is_over = true;
        stream->cut();
      }
    }
    allocator_ = executor::NodeAllocator(kCores, kMemory);
    cut_manager();
  }
  /// Null if it has none.
  Session* any_session() {
    return sessions_.empty()
               ? nullptr
               : std::next(sessions_.begin(), network_.pick(sessions_.size()))->second.get();
  }
  /// Jobs now have these cores and this memory, and no others.
  void run_jobs(std::set<unsigned> cores, Bytes memory = 0) {
    node::Lendable lendable = node::Lendable::whole(kCores, kMemory);
    lendable.withheld = std::move(cores);
    lendable.lendable_memory -= memory;
    allocator_.set_lendable(lendable);
    fit_workers();
    report([=, this](manager::Scheduler& to) {
      return to.on_lendable(name_, lendable, network_.now());
    });
  }

  [[nodiscard]] Time deadline() const {
    Time next = review_at_;
    for (const auto& [id, session] : sessions_)
      next = std::min(next, session->state.next_deadline());
    return next;
  }
  void tick() {
    const std::size_t ended = std::erase_if(sessions_, [this](const auto& entry) {
      Session& session = *entry.second;
      session.apply(session.state.on_tick(network_.now()));
      if (session.state.phase() != executor::GrantState::Phase::over) return false;
      insist(std::ranges::count(session.processes, nullptr) == std::ssize(session.processes),
             "a grant is over only once its workers are dead");
      const Error released(ErrorCode::lease_ended, "its owner has released it");
      for (const auto& [client, stream] : session.clients) {
        const auto& why = session.state.why_ended();
        stream->close_down(client == executor::kOwner ? why : why.value_or(released));
      }
      allocator_.release(entry.first);
      report_ended(entry.first);
      return true;
    });
    if (ended > 0 || review_at_ <= network_.now()) fit_workers();
  }

  void check() const {
    std::set<unsigned> in_use;
    for (const auto& [id, session] : sessions_) {
      for (unsigned worker = 0; worker < session->processes.size(); ++worker) {
        const auto& process = session->processes[worker];
        if (!process) continue;
        if (allocator_.admitted().at(id).paused.contains(worker)) {
          insist(process->is_frozen, "a worker without cores is frozen");
          continue;
        }
        for (const unsigned core : allocator_.admitted().at(id).cores_of(worker)) {
          insist(in_use.insert(core).second, "no core is granted twice");
          insist(allocator_.held_cores().contains(core), "a live worker's core is held");
          insist(!allocator_.lendable().withheld.contains(core) || !process->may_start_calls ||
                     process->is_frozen,
                 "no call starts on a job's core");
        }
      }
    }
  }
  /// Call it when nothing is under way.
  void check_at_rest() const {
    Bytes held = 0;
    for (const auto& [id, grant] : allocator_.admitted()) {
      held += grant.held_memory();
      insist(grant.paused.empty() || idle_cores() == 0 ||
                 allocator_.idle_memory() + Session::kResident < grant.memory_per_worker,
             "no worker stays paused while there is room for it");
    }
    insist(held <= allocator_.lendable().lendable_memory, "a job's memory wins");
  }
  /// Those for whose workers there is memory too.
  [[nodiscard]] unsigned usable_cores() const {
    return std::min(idle_cores(),
                    static_cast<unsigned>(allocator_.idle_memory() / (kMemory / kCores)));
  }
  [[nodiscard]] unsigned idle_cores() const {
    std::set<unsigned> taken = allocator_.held_cores();
    taken.insert(allocator_.lendable().withheld.begin(), allocator_.lendable().withheld.end());
    return kCores - static_cast<unsigned>(taken.size());
  }

 private:
  static manager::Grant for_manager(const executor::Grant& grant) {
    return {manager::GrantId{grant.id},
            {grant.user, grant.lease},
            grant.running_workers(),
            grant.held_cores(),
            grant.memory_per_worker,
            grant.ends,
            static_cast<unsigned>(grant.paused.size()),
            grant.paused_memory(),
            grant.paused_for_share(),
            static_cast<unsigned>(grant.cores_per_worker())};
  }

  void fit_workers(const std::set<executor::WorkerRef>& chosen = {}) {
    executor::fit_workers(
        allocator_, sessions_, "a job needs it", 0s,
        [this](const executor::Grant& grant) { report_changed(grant.id); }, chosen);
    // Less often than the service does, or a schedule would take too long.
    review_at_ = awaits_idle_worker(allocator_) ? network_.now() + 500ms : Time::max();
  }

  void attach() {
    allocator_.on_manager_lost();
    manager::Registration node{.name = name_,
                               .core_domains = std::vector<unsigned>(kCores),
                               .memory = kMemory,
                               .is_returning = manager_stream_ != nullptr,
                               .lendable = allocator_.lendable()};
    for (const auto& [id, grant] : allocator_.admitted()) {
      if (!grant.is_all_reclaimed()) node.grants.push_back(for_manager(grant));
    }
    manager_stream_ = manager_.attach(node);
    manager_stream_->client.on_message = [this](const auto& order) { order(*this); };
    manager_stream_->client.on_end = [this](const auto&) { attach(); };
    fit_workers();
  }

  void report(const std::function<manager::Decisions(manager::Scheduler&)>& event) {
    manager_stream_->send_up([event](Manager& to) { to.carry_out(event(to.scheduler())); });
  }
  void report_changed(std::uint64_t id) {
    report([this, grant = for_manager(allocator_.admitted().at(id))](manager::Scheduler& to) {
      return to.on_grant_changed(name_, grant, network_.now());
    });
  }
  void report_ended(std::uint64_t id) {
    report([=, this](manager::Scheduler& to) {
      return to.on_grant_ended(name_, manager::GrantId{id}, network_.now());
    });
  }

  void offer(const executor::Grant& grant) override {
    allocator_.offer(grant);
    network_.after(10s, [this, id = grant.id] { lapse(id); });
    if (early_.contains(grant.id)) admit(grant.id);
  }
  void lapse(std::uint64_t grant) override {
    if (!allocator_.lapse(grant)) return;
    fit_workers();
    report_ended(grant);
  }
  void obey(const manager::Survey& survey) override {
    report([this, workers = list_yieldable(allocator_, executor::view_of(sessions_),
                                           survey.min_run_time)](manager::Scheduler& to) {
      return to.on_yieldable(name_, workers, network_.now());
    });
  }
  void obey(const manager::Yield& yield) override {
    allocator_.reserve_for(yield.for_user);
    std::set<executor::WorkerRef> chosen;
    for (const node::Yieldable& each : yield.chosen) chosen.insert({each.grant, each.worker});
    fit_workers(chosen);
  }
  void obey(const manager::YieldOver& /*order*/) override {
    allocator_.reserve_for({});
    fit_workers();
  }
  void extend(std::uint64_t grant, Time ends) override { allocator_.extend(grant, ends); }

  void await_offer(HostStream& stream, const v1::HostRequest::Start& start) {
    const std::uint64_t id = start.grant();
    early_[id] = {stream.shared_from_this(), start};
    stream.server.on_end = [=, this](const auto&) {
      if (early_.contains(id)) early_.extract(id).mapped().first->close_down({});
    };
    if (allocator_.offered().contains(id)) return admit(id);
    network_.after(2s, [=, this] {
      if (early_.contains(id))
        early_.extract(id).mapped().first->close_down(Error(ErrorCode::no_capacity, "lapsed"));
    });
  }

  void admit(std::uint64_t id) {
    const auto [stream, start] = early_.extract(id).mapped();
    const executor::Grant* grant = nullptr;
    try {
      grant = &allocator_.admit(id);
    } catch (const Error& refusal) {
      ++network_.counts["refused offers"];
      lapse(id);
      return stream->close_down(refusal);
    }
    const auto free_cores = [=, this](unsigned worker, std::optional<executor::Pause> pause) {
      pause ? allocator_.pause({id, worker}, *pause) : allocator_.shrink({id, worker});
      report_changed(id);
      sessions_.at(id)->soon([this] { fit_workers(); });
    };
    Session& session = *(sessions_[id] = std::make_shared<Session>(
                             network_, endpoints_, *grant, free_cores, [this] { fit_workers(); }));
    session.state.set_longest_pause(from_nanoseconds(start.longest_pause_ns()));
    session.add_client(*stream, executor::kOwner);
    session.soon([&session, first = start.transport()] {
      session.apply(session.state.on_code_ready(first));
    });
  }

  void join(HostStream& stream, std::uint64_t id) {
    if (!sessions_.contains(id)) return stream.close_down(Error(ErrorCode::no_capacity, "unknown"));
    Session& session = *sessions_.at(id);
    if (session.state.phase() >= executor::GrantState::Phase::ending)
      return stream.close_down(Error(ErrorCode::lease_ended, "released"));
    session.add_client(stream, ++session.last_guest);
  }

  std::string name_;
  Network& network_;
  Manager& manager_;
  Endpoints& endpoints_;
  executor::NodeAllocator allocator_{kCores, kMemory};
  Time review_at_ = Time::max();
  std::shared_ptr<NodeStream> manager_stream_;
  /// Clients that wait for their offer to arrive.
  std::map<std::uint64_t, std::pair<std::shared_ptr<HostStream>, v1::HostRequest::Start>> early_;
  std::map<std::uint64_t, std::shared_ptr<Session>> sessions_;
};

}  // namespace fallow::sim
