#include <gtest/gtest.h>

#include "common/base/process.hpp"
#include "tests/unit/simulation/client.hpp"

namespace fallow::sim {
namespace {

constexpr int kStepsInARound = 300;

class World {
 public:
  explicit World(std::uint64_t seed) : network(seed) {
    for (const char* name : {"a", "b", "c"})
      nodes_.try_emplace(name, name, network, manager_, endpoints_);
  }

  void run() {
    for (int round = 0; round < 2; ++round) {
      network.has_faults = true;
      for (int step = 0; step < kStepsInARound; ++step) {
        network.advance_to(network.now() + network.pick(20) * 1ms);
        network.pick(5) == 0 ? disturb() : void(step_once());
        check();
      }
      settle();
      // A lease may have got its worker only just now, and still be running its calls.
      for (int i = 0; i < 30 && network.next_timer() < network.now() + 1s; ++i) settle(1s);
      check_nobody_waits_for_idle_cores();
    }
    for (Client& client : clients_) client.release();
    for (auto& [name, node] : nodes_) node.run_jobs({});
    settle();
    for (const Client& client : clients_) client.check_ended();
    insist(idle_cores() == 3 * Node::kCores && manager_.scheduler().leases().empty(),
           "in the end nothing is held");
  }

  /// Users come, call and go, and nothing fails.
  void run_users() {
    network.has_faults = false;
    for (int step = 0; step < 60; ++step) {
      const unsigned roll = network.pick(10);
      if (clients_.empty() || roll < 2) add_user();
      Client& client = *std::next(clients_.begin(), network.pick(clients_.size()));
      if (roll == 9) {
        client.is_loss_forbidden = false;
        client.release();
      }
      for (unsigned calls = network.pick(40); calls > 0; --calls) client.submit();
      settle(network.pick(400) * 1ms);
      if (step % 20 != 19) continue;
      settle(30s);
      check_shares();
    }
  }

  Network network;

 private:
  /// Returns false if nothing is due.
  bool step_once() {
    if (network.pick(4) != 0 && network.deliver_one()) return true;
    const auto tick_if_due = [this](Time deadline, auto& machine) {
      if (deadline <= network.now()) machine.tick();
      return deadline <= network.now();
    };
    for (auto& [name, node] : nodes_) {
      if (tick_if_due(node.deadline(), node)) return true;
    }
    for (Client& client : clients_) {
      if (tick_if_due(client.state.next_deadline(), client)) return true;
    }
    return tick_if_due(manager_.deadline(), manager_) || network.deliver_one();
  }

  void disturb() {
    const unsigned roll = network.pick(100);
    if (clients_.empty() || roll < 7) return add_client();
    Client& client = *std::next(clients_.begin(), network.pick(clients_.size()));
    Node& node = std::next(nodes_.begin(), network.pick(nodes_.size()))->second;
    if (roll < 55) return client.submit();
    if (roll < 63) return client.stop_a_worker();
    if (roll < 67) return client.extend();
    if (roll < 70) return client.release();
    if (roll < 76)
      return node.run_jobs({network.pick(Node::kCores), network.pick(Node::kCores)},
                           network.pick(2) * network.pick(7) * kGiB);
    if (roll < 82) return node.run_jobs({});
    if (roll < 85) return node.cut_manager();
    if (roll < 87) return node.crash();
    if (roll < 88) return manager_.restart();
    if (roll < 90) return network.advance_to(network.now() + network.pick(8) * 1s);
    Session* session = node.any_session();
    if (session == nullptr) return;
    if (roll < 98)
      return session->kill(network.pick(session->processes.size()), Session::Cause::crashed);
    session->clients.rbegin()->second->cut();
  }

  client::LeaseSpec new_spec() {
    static const client::LeaseSpec kBlank(client::LeaseSpec::AsGuest(),
                                          {"", "", "", {}, "", "auto", 1, 1});
    client::LeaseSpec spec = kBlank;
    spec.id = fmt::format("{}.{}", 1 + network.pick(3), clients_.size());
    spec.is_guest = false;
    spec.options.shared = network.pick(3) == 0;
    spec.options.start_timeout = 10s;
    if (network.pick(3) == 0) spec.options.longest_pause = network.pick(3) * 1s;
    return spec;
  }

  void add_user() {
    client::LeaseSpec spec = new_spec();
    spec.workers = 1 + network.pick(9);
    spec.min_workers = 1;
    spec.options.wait = 5s;
    spec.options.time_limit = 30min;
    clients_.emplace_back(spec, network, manager_, nodes_, endpoints_).is_loss_forbidden = true;
  }

  void check_shares() {
    const auto& holdings = manager_.scheduler().holdings().all();
    const auto cores_of = [](const auto& entry) { return entry.second.held.cores; };
    for (const auto& [user, holding] : holdings) {
      const std::uint64_t share = std::size_t{3} * Node::kCores / holdings.size();
      insist(holding.requests == 0 || holding.held.cores >= share ||
                 cores_of(*std::ranges::max_element(holdings, {}, cores_of)) <= share,
             "nobody waits for their share while another is past theirs");
    }
  }

  void add_client() {
    client::LeaseSpec spec = new_spec();
    spec.workers = 1 + network.pick(4);
    spec.min_workers = network.pick(spec.workers + 1);
    spec.options.wait = network.pick(30) * 1s;
    spec.options.time_limit = network.pick(4) == 0 ? 20s : 30min;
    spec.is_guest =
        !clients_.empty() && clients_.back().spec.options.shared && network.pick(2) == 0;
    if (spec.is_guest) {
      spec.options.shared = true;
      spec.id = clients_.back().spec.id;
      spec.workers = clients_.back().spec.workers;
      spec.min_workers = 0;
    }
    clients_.emplace_back(spec, network, manager_, nodes_, endpoints_);
  }

  /// Runs without faults for longer than any timeout and back-off together.
  void settle(Duration length = 140s) {
    network.has_faults = false;
    for (const Time end = network.now() + length; network.now() < end;) {
      for (int steps = 0; step_once(); ++steps) {
        check();
        insist(steps < 100'000, "the machines come to rest");
      }
      Time next = std::min(network.next_timer(), manager_.deadline());
      for (const auto& [name, node] : nodes_) next = std::min(next, node.deadline());
      for (const Client& client : clients_) next = std::min(next, client.state.next_deadline());
      if (next > end) return;
      network.advance_to(next);
    }
  }

  void check() const {
    for (const auto& [name, node] : nodes_) node.check();
    for (const Client& client : clients_) client.check();
  }

  [[nodiscard]] unsigned idle_cores() const {
    unsigned idle = 0;
    for (const auto& [name, node] : nodes_) idle += node.idle_cores();
    return idle;
  }

  void check_nobody_waits_for_idle_cores() const {
    unsigned usable = 0;
    for (const auto& [name, node] : nodes_) {
      node.check_at_rest();
      usable += node.usable_cores();
    }
    for (const Client& client : clients_) {
      const client::LeaseStatus status = client.state.status();
      if (!status.is_ready || client.spec.is_guest) continue;
      insist(status.connected >= status.workers &&
                 status.connected - status.workers <= client.paused(),
             "every worker that a lease holds takes calls");
      insist(status.workers == client.spec.workers || usable == 0,
             "no lease waits while cores are idle");
      insist(status.connected == client.paused() || !client.has_needless_wait(),
             "no call waits while a worker is idle");
    }
  }

  Manager manager_{network};
  Endpoints endpoints_;
  std::map<std::string, Node> nodes_;
  std::list<Client> clients_;
};

TEST(LeaseSimulation, NoCoreIsGrantedTwiceEveryCallEndsOnceAndNoLeaseWaitsForIdleCores) {
  const std::uint64_t first = std::stoul(environment_variable("FALLOW_FIRST_SEED").value_or("1"));
  const std::uint64_t count = std::stoul(
      environment_variable("FALLOW_SCHEDULES").value_or(std::to_string(FALLOW_SCHEDULES)));
  std::map<std::string, unsigned> counts;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    World world(seed);
    ASSERT_NO_THROW(world.run()) << "seed " << seed;
    for (const auto& [what, times] : world.network.counts) counts[what] += times;
  }
  for (const char* what :
       {"owners' channels", "guests' channels", "replies", "moved calls", "reclaims", "slow deaths",
        "spared workers", "refused offers", "extensions", "moved workers", "resumed workers",
        "paused workers given up", "yields for a share"})
    EXPECT_GT(counts[what], 0U) << "the schedules never had any " << what;
}

TEST(LeaseSimulation, EveryUserGetsTheirShareAndNoCallIsLostForIt) {
  std::map<std::string, unsigned> counts;
  for (std::uint64_t seed = 1; seed <= 15 + FALLOW_SCHEDULES / 10; ++seed) {
    World world(seed);
    ASSERT_NO_THROW(world.run_users()) << "seed " << seed;
    for (const auto& [what, times] : world.network.counts) counts[what] += times;
  }
  for (const char* what :
       {"yields for a share", "yields in a lease", "workers asked for", "cancelled freezes"})
    EXPECT_GT(counts[what], 0U) << "the schedules never had any " << what;
}

}  // namespace
}  // namespace fallow::sim
