#include "tests/unit/manager/simulation.hpp"

#include <deque>
#include <functional>
#include <memory>
#include <random>

#include "common/base/fail.hpp"
#include "executor/allocator/node_allocator.hpp"
#include "manager/scheduler/scheduler.hpp"

namespace fallow::test {
namespace {

using namespace manager;

constexpr unsigned kCores = 4;
constexpr Bytes kMemory = 8 * kGiB;
constexpr int kSteps = 400;
const SchedulingPolicy kPolicy{1h, {kUnlimited, {{1, {5, 12 * kGiB}}}}};

void insist(bool condition, const char* invariant) {
  if (!condition) throw std::logic_error(invariant);
}

/// A gRPC stream: in order until it breaks, and then each end finds out in its own time.
struct Stream {
  std::deque<std::function<void()>> up;
  std::deque<std::function<void()>> down;
  bool is_broken = false;
};

struct Node {
  std::string name;
  executor::NodeAllocator allocator{kCores, kMemory};
  std::shared_ptr<Stream> stream{};  ///< The one that the node thinks it has.
  std::shared_ptr<Stream> known{};   ///< The one that the manager thinks it has.
};

/// A grant that a client has heard of, and has yet to take to its node.
struct Claim {
  Node* node;
  std::uint64_t grant;
};

class World {
 public:
  World(std::uint64_t seed, Counts& counts) : random_(seed), counts_(counts) {
    for (const char* name : {"a", "b", "c"}) nodes_.push_back({name});
  }

  void run() {
    for (int step = 0; step < kSteps; ++step) {
      now_ += pick(20) * 10ms;
      act(nodes_[pick(3)]);
      check();
    }
    heal();
    check_agreement();
  }

 private:
  unsigned pick(std::size_t below) { return static_cast<unsigned>(random_() % below); }

  void act(Node& node) {
    const unsigned roll = pick(100);
    if (roll < 22) return deliver(node.stream, &Stream::down);
    if (roll < 44) return deliver(node.stream, &Stream::up);
    if (roll < 56) return take_up_claim();
    if (roll < 65) return request();
    if (roll < 73) return end_one(node, node.allocator.admitted());
    if (roll < 75) return end_one(node, node.allocator.offered());
    if (roll < 83) return reconnect(node);
    if (roll < 87) return notice_loss(node);
    if (roll < 90)
      return carry_out(scheduler_.on_withdraw(RequestId{1 + pick(request_ids_ + 1)}, now_));
    if (roll < 94) return carry_out(scheduler_.on_tick(now_));
    if (roll < 95 && node.known)
      return carry_out(scheduler_.on_drain(node.name, pick(2) == 0 ? "" : "why", now_));
    if (roll < 98) return cut(node, counts_.partitions);
    roll == 98 ? crash(node) : crash_manager();
  }

  // Faults.

  void cut(Node& node, unsigned& count) {
    if (!node.stream || std::exchange(node.stream->is_broken, true)) return;
    ++count;
    counts_.lost_messages +=
        static_cast<unsigned>(node.stream->up.size() + node.stream->down.size());
  }

  void crash(Node& node) {
    cut(node, counts_.node_crashes);
    node.allocator = executor::NodeAllocator(kCores, kMemory);
  }

  void crash_manager() {
    ++counts_.manager_crashes;
    scheduler_ = Scheduler(kPolicy, GrantId{random_()});
    for (Node& node : nodes_) {
      unsigned uncounted = 0;
      cut(node, uncounted);
      node.known = nullptr;
    }
  }

  // The network.

  static void deliver(const std::shared_ptr<Stream>& stream,
                      std::deque<std::function<void()>> Stream::* way) {
    if (!stream || stream->is_broken || (*stream.*way).empty()) return;
    const auto message = std::move((*stream.*way).front());
    (*stream.*way).pop_front();
    message();
  }

  void notice_loss(Node& node) {
    if (!node.known || !node.known->is_broken) return;
    node.known = nullptr;
    scheduler_.on_node_lost(node.name);
    carry_out(scheduler_.on_tick(now_));
  }

  void reconnect(Node& node) {
    if (node.stream && !node.stream->is_broken) return;
    node.allocator.on_manager_lost();
    node.stream = std::make_shared<Stream>();
    Registration registration{node.name, {0, 0, 1, 1}, kMemory};
    for (const auto& [id, grant] : node.allocator.admitted()) {
      registration.grants.push_back({GrantId{id},
                                     {grant.user, grant.lease},
                                     grant.workers,
                                     grant.cores,
                                     grant.memory_per_worker,
                                     grant.ends});
    }
    node.stream->up.emplace_back([=, this, &node] {
      counts_.grants_relearned += static_cast<unsigned>(registration.grants.size());
      node.known = node.stream;
      carry_out(scheduler_.on_register(registration, now_));
    });
  }

  // Leases.

  void request() {
    const unsigned workers = 1 + pick(5);
    const RequestId request_id{++request_ids_};
    carry_out(scheduler_.on_request(request_id,
                                    {.lease = {1 + pick(3), std::to_string(request_ids_)},
                                     .spec = {1 + pick(2), pick(4) * kGiB},
                                     .workers = workers,
                                     .min_workers = pick(workers + 1),
                                     .time_limit = 20s,
                                     .wait = pick(10) * 1s},
                                    now_));
  }

  void carry_out(const Decisions& decisions) {
    for (const Decision& decision : decisions) {
      const auto* offer = std::get_if<Offer>(&decision.what);
      if (offer == nullptr) continue;
      const Grant& offered = offer->grant;
      Node& node = *std::ranges::find(nodes_, offer->node, &Node::name);
      insist(node.known != nullptr, "an offer is for a node that is registered");
      insist(scheduler_.inventory().nodes().at(node.name).drained.empty(),
             "a drained node gets no offer");
      insist(scheduler_.holdings()
                 .of(offered.lease.user)
                 .held.fits_in(kPolicy.quotas.of(offered.lease.user)),
             "no offer takes a user past their quota");
      const executor::Grant grant{static_cast<std::uint64_t>(offered.id),
                                  offered.lease.id,
                                  offered.lease.user,
                                  "",
                                  offered.workers,
                                  offered.cores,
                                  offered.memory_per_worker,
                                  offered.ends};
      node.known->down.emplace_back([&node, grant] { node.allocator.offer(grant); });
      claims_.push_back({&node, grant.id});
    }
  }

  /// A client may come at any time, through any partition, or never.
  void take_up_claim() {
    std::erase_if(claims_, [this](const Claim& claim) {
      if (pick(2) == 0 || !claim.node->allocator.offered().contains(claim.grant))
        return pick(20) == 0;
      // It throws if the cores are held, which the scheduler must never have let come about.
      claim.node->allocator.admit(claim.grant);
      ++counts_.admissions;
      return true;
    });
  }

  void end_one(Node& node, const std::map<std::uint64_t, executor::Grant>& grants) {
    if (grants.empty()) return;
    const std::uint64_t id = std::next(grants.begin(), pick(grants.size()))->first;
    node.allocator.lapse(id);
    node.allocator.release(id);
    node.stream->up.emplace_back(
        [=, this, &node] { carry_out(scheduler_.on_grant_ended(node.name, GrantId{id}, now_)); });
  }

  // Invariants.

  /// What the node holds or has on offer. No core may be in two of them.
  static Resources taken_at(const Node& node) {
    std::set<unsigned> cores;
    Resources load;
    for (const auto* grants : {&node.allocator.admitted(), &node.allocator.offered()}) {
      for (const auto& [id, grant] : *grants) {
        for (const unsigned core : grant.cores)
          insist(cores.insert(core).second, "no core is granted twice");
        load = {cores.size(), load.memory + grant.workers * grant.memory_per_worker};
      }
    }
    insist(load.fits_in({kCores, kMemory}), "a node grants no more than it has");
    return load;
  }

  [[nodiscard]] Resources booked_at(const std::string& node) const {
    const NodeResources& resources = scheduler_.inventory().nodes().at(node);
    return {kCores - resources.idle_cores(), kMemory - resources.idle_memory()};
  }

  void check() const {
    Resources booked;
    for (const Node& node : nodes_) {
      const Resources taken = taken_at(node);
      insist(scheduler_.inventory().nodes().contains(node.name) == (node.known != nullptr),
             "the scheduler has the nodes that it knows of");
      if (!node.known) continue;
      const Resources here = booked_at(node.name);
      insist(node.known != node.stream || taken.fits_in(here),
             "the scheduler takes nothing for idle that a node holds");
      booked = {booked.cores + here.cores, booked.memory + here.memory};
    }
    for (const auto& [user, account] : scheduler_.holdings().all()) {
      insist(account.held.fits_in(booked), "users hold no more than the nodes have lent");
      booked = booked.less(account.held);
    }
    insist(booked.cores == 0 && booked.memory == 0, "all that is lent is on some user's account");
  }

  void settle() {
    for (bool is_moving = true; is_moving;) {
      is_moving = false;
      for (Node& node : nodes_) {
        reconnect(node);
        is_moving = is_moving || !node.stream->up.empty() || !node.stream->down.empty();
        deliver(node.stream, &Stream::up);
        deliver(node.stream, &Stream::down);
        check();
      }
    }
  }

  void heal() {
    settle();
    for (const Node& node : nodes_) carry_out(scheduler_.on_drain(node.name, "", now_));
    settle();
  }

  void check_agreement() {
    for (const Node& node : nodes_) {
      insist(booked_at(node.name).fits_in(taken_at(node)),
             "once healed, the scheduler holds nothing that no node does");
    }
    // As every grant ends, each request that can fit gets its turn.
    for (bool any = true; any; settle()) {
      any = false;
      for (Node& node : nodes_) {
        any = any || taken_at(node).cores > 0;
        end_one(node, node.allocator.admitted());
        end_one(node, node.allocator.offered());
      }
    }
    for (const LeaseSummary& lease : scheduler_.leases()) {
      insist(lease.workers == 0 && lease.reason.find("past your share") == std::string::npos,
             "in an idle cluster nobody is held back for another");
    }
    now_ += 2h;
    scheduler_.on_tick(now_);
    scheduler_.on_tick(now_ + 1s);
    insist(scheduler_.holdings().all().empty() && !scheduler_.next_deadline(),
           "in the end nothing is left");
  }

  std::mt19937_64 random_;
  Counts& counts_;
  Time now_ = Time() + 1000h;
  Scheduler scheduler_{kPolicy, GrantId{1}};
  std::deque<Node> nodes_;
  std::vector<Claim> claims_;
  std::uint64_t request_ids_ = 0;
};

}  // namespace

void simulate(std::uint64_t seed, Counts& counts) { World(seed, counts).run(); }

}  // namespace fallow::test
