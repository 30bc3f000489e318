#pragma once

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
  /// Jobs now have these cores, and no others.
  void run_jobs(std::set<unsigned> cores) {
    node::Lendable lendable = node::Lendable::whole(kCores, kMemory);
    lendable.withheld = std::move(cores);
    allocator_.set_lendable(lendable);
    report([=, this](manager::Scheduler& to) {
      return to.on_lendable(name_, lendable, network_.now());
    });
    for (const auto& [grant, worker] : allocator_.workers_to_reclaim({})) {
      Session& session = *sessions_.at(grant);
      session.apply(session.state.reclaim(worker, "a job needs it", 0s, network_.now()));
    }
  }

  [[nodiscard]] Time deadline() const {
    Time next = Time::max();
    for (const auto& [id, session] : sessions_)
      next = std::min(next, session->state.next_deadline());
    return next;
  }
  void tick() {
    std::erase_if(sessions_, [this](const auto& entry) {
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
  }

  void check() const {
    std::set<unsigned> in_use;
    for (const auto& [id, session] : sessions_) {
      for (unsigned worker = 0; worker < session->processes.size(); ++worker) {
        const auto& process = session->processes[worker];
        if (!process) continue;
        for (const unsigned core : allocator_.admitted().at(id).cores_of(worker)) {
          insist(in_use.insert(core).second, "no core is granted twice");
          insist(allocator_.held_cores().contains(core), "a live worker's core is held");
          insist(!allocator_.lendable().withheld.contains(core) || !process->may_start_calls,
                 "no call starts on a job's core");
        }
      }
    }
  }
  [[nodiscard]] unsigned idle_cores() const {
    std::set<unsigned> taken = allocator_.held_cores();
    taken.insert(allocator_.lendable().withheld.begin(), allocator_.lendable().withheld.end());
    return kCores - static_cast<unsigned>(taken.size());
  }

 private:
  void attach() {
    allocator_.drop_offers();
    manager::Registration node{.name = name_,
                               .core_domains = std::vector<unsigned>(kCores),
                               .memory = kMemory,
                               .is_returning = manager_stream_ != nullptr,
                               .lendable = allocator_.lendable()};
    for (const auto& [id, grant] : allocator_.admitted()) {
      if (grant.held_workers() == 0) continue;
      node.grants.push_back({manager::GrantId{id},
                             {grant.user, grant.lease},
                             grant.held_workers(),
                             grant.held_cores(),
                             grant.memory_per_worker,
                             grant.ends});
    }
    manager_stream_ = manager_.attach(node);
    manager_stream_->client.on_message = [this](const auto& order) { order(*this); };
    manager_stream_->client.on_end = [this](const auto&) { attach(); };
  }

  void report(const std::function<manager::Decisions(manager::Scheduler&)>& event) {
    manager_stream_->send_up([event](Manager& to) { to.carry_out(event(to.scheduler())); });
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
    if (allocator_.lapse(grant)) report_ended(grant);
  }
  void extend(std::uint64_t grant, Time ends) override { allocator_.extend(grant, ends); }

  void await_offer(HostStream& stream, const v1::HostRequest::Start& start) {
    const std::uint64_t id = start.grant();
    early_[id] = {stream.shared_from_this(), start.transport()};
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
    const auto [stream, transport] = early_.extract(id).mapped();
    const executor::Grant* grant = nullptr;
    try {
      grant = &allocator_.admit(id);
    } catch (const Error& refusal) {
      ++network_.counts["refused offers"];
      lapse(id);
      return stream->close_down(refusal);
    }
    const auto free_cores = [=, this](unsigned worker) {
      allocator_.shrink({id, worker});
      const auto own = grant->cores_of(worker);
      report([=, this, cores = std::vector(own.begin(), own.end())](manager::Scheduler& to) {
        return to.on_grant_shrunk(name_, manager::GrantId{id}, cores, network_.now());
      });
    };
    Session& session =
        *(sessions_[id] = std::make_shared<Session>(network_, endpoints_, *grant, free_cores));
    session.add_client(*stream, executor::kOwner);
    session.soon(
        [&session, first = transport] { session.apply(session.state.on_code_ready(first)); });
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
  std::shared_ptr<NodeStream> manager_stream_;
  /// Clients that wait for their offer to arrive, with their first transport.
  std::map<std::uint64_t, std::pair<std::shared_ptr<HostStream>, std::string>> early_;
  std::map<std::uint64_t, std::shared_ptr<Session>> sessions_;
};

}  // namespace fallow::sim
