#pragma once

#include <fallow/error.hpp>
#include <optional>
#include <variant>

#include "manager/scheduler/accounts.hpp"
#include "manager/scheduler/inventory.hpp"

namespace fallow::manager {

/// Names a request for as long as it is open. Later requests have higher request ids.
enum class RequestId : std::uint64_t {};

struct LeaseName {
  UserId user = 0;
  std::string id;
  std::string label{};
  std::string account{};
};

struct Request {
  LeaseName lease;
  WorkerSpec spec{};
  unsigned workers = 1;
  unsigned min_workers = 1;
  Duration time_limit{};  ///< 0 asks for the longest.
  Duration wait{};
  bool refill = false;
  std::set<std::string> avoid{};  ///< Nodes to use only if there is no room elsewhere.
  Duration call_length{};
  NodeSelector selector{};
};

/// What one grant holds on one node.
struct Grant {
  GrantId id{};
  LeaseName lease;
  unsigned workers = 0;
  std::vector<unsigned> cores;
  Bytes memory_per_worker = 0;
  Time ends;

  [[nodiscard]] Bytes memory() const { return workers * memory_per_worker; }
  [[nodiscard]] Resources load() const { return {cores.size(), memory()}; }
};

struct Registration {
  std::string name;
  std::vector<unsigned> core_domains;
  Bytes memory = 0;
  std::vector<Grant> grants{};
  bool is_returning = false;  ///< It knew an earlier manager, and so may others.
  std::string drained{};
  std::set<unsigned> near_domains{};
  std::optional<node::Lendable> lendable{};  ///< If it does not lend all that it has.
  SlurmPlans slurm_plans{};
  image::Features features{};
};

struct Waiting {
  std::string reason;
};
struct Begun {
  Duration time_limit;
};
struct Offer {
  std::string node;
  Grant grant_record;
};
/// Nothing more will be granted.
struct Refused {
  Error error;
};

struct Decision {
  RequestId request_id;
  std::variant<Waiting, Begun, Offer, Refused> what;
};
using Decisions = std::vector<Decision>;

struct LeaseSummary {
  LeaseName name;
  unsigned workers = 0;
  unsigned waiting_workers = 0;
  unsigned cores = 0;
  Bytes memory = 0;
  std::set<std::string> nodes;
  Time ends;
  std::string reason;
};

struct Policy {
  /// The most time that a lease may have left.
  Duration longest_lease = 24h;
  Quotas quotas{};
  /// If it is set, requests are judged by it, and not by the nodes that there are now.
  std::optional<PilotCapacity> pilots{};
};

/// Who can stop all grants.
enum class Hold { of_operator, of_slurm };

/// Workers that are waited for, and that only more nodes would give.
struct Demand {
  WorkerSpec spec;
  unsigned workers = 0;
};

/// Who holds which cores. Events and a clock go in, decisions come out. Not thread-safe.
///
/// An offered core is taken until its node reports that the grant has ended, or leaves; the
/// manager never times an offer out itself, so it cannot disagree with the node.
///
/// Every user who holds or waits has an equal share of the cluster. Anybody may take more, except
/// while another waits for what is within their own.
class Scheduler {
 public:
  /// Grant ids count up from `first_grant`, which must differ from one run to the next.
  Scheduler(Policy policy, GrantId first_grant)
      : policy_(std::move(policy)), next_grant_(static_cast<std::uint64_t>(first_grant)) {}

  /// Replaces any node of that name. Throws, and changes nothing, if the figures do not add up.
  Decisions on_register(const Registration& node, Time now);
  /// Follow it with `on_tick`.
  void on_node_lost(const std::string& node);
  /// The node must be registered.
  Decisions on_features(const std::string& node, const image::Features& features, Time now);
  /// An empty reason resumes the node, which must be registered.
  Decisions on_drain(const std::string& node, const std::string& reason, Time now);
  Decisions on_grant_ended(const std::string& node, GrantId grant, Time now);
  /// One of the grant's workers has gone for good. Throws if it had no such cores.
  Decisions on_grant_shrunk(const std::string& node, GrantId grant,
                            const std::vector<unsigned>& cores, Time now);
  Decisions on_lendable(const std::string& node, const node::Lendable& lendable, Time now);
  /// Follow it with `on_tick`.
  void on_slurm_plans(const std::string& node, const SlurmPlans& slurm_plans);

  /// What is held stays so, even past a new quota.
  Decisions on_policy(Policy policy, Time now);
  // With an empty text, each is lifted. Those who wait are told.
  Decisions on_hold(Hold hold, const std::string& reason, Time now);
  /// Something to add to the reason why a request waits.
  Decisions on_note(const std::string& note);

  Decisions on_request(RequestId request_id, const Request& request, Time now);
  Decisions on_withdraw(RequestId request_id, Time now);
  Decisions on_refuse(const std::vector<RequestId>& request_ids, const Error& why, Time now);
  /// Returns the grants whose nodes must be told. Throws if the site does not allow it.
  std::set<Place> on_extend(UserId user, const std::string& lease, Duration time_left, Time now,
                            const std::set<GrantId>& expected = {});
  Decisions on_tick(Time now);
  /// When `on_tick` next has something to do.
  [[nodiscard]] std::optional<Time> next_deadline() const;

  [[nodiscard]] const Inventory& inventory() const { return inventory_; }
  [[nodiscard]] const Accounts& accounts() const { return accounts_; }
  /// Why nothing is granted; empty if things are.
  [[nodiscard]] std::string hold() const { return holds_.empty() ? "" : holds_.begin()->second; }
  [[nodiscard]] std::vector<Demand> demand() const;

  // With no user, these cover everybody.
  [[nodiscard]] std::vector<LeaseSummary> leases(std::optional<UserId> user = {}) const;
  struct Parts {
    std::set<Place> grants;
    std::vector<RequestId> requests;
  };
  [[nodiscard]] Parts parts_of(std::optional<UserId> user, const std::string& lease) const;
  [[nodiscard]] const Grant& grant_at(const Place& place) const {
    return grants_.at(place.first).at(place.second);
  }
  /// When an open request's wait, or once it has begun its lease, ends.
  [[nodiscard]] Time deadline_of(RequestId request_id) const {
    return open_.at(request_id).deadline;
  }

 private:
  struct Open {
    Request request;
    unsigned missing = 0;
    bool begun = false;
    Time deadline;  ///< For min_workers; once begun, the lease's end.

    /// The fewest workers that are of use to it now.
    [[nodiscard]] unsigned least() const { return begun ? 1 : request.min_workers; }
  };
  /// One user's open requests, in their turn: leases that cannot start come before leases that
  /// would grow, and then the oldest.
  using Line = std::set<std::pair<bool, RequestId>>;
  struct Contention {
    Resources share;
    /// Users who wait for something within their share, by where they may have it: one, or two
    /// of several.
    std::map<const NodeSelector*, std::set<UserId>> entitled{};

    /// Whether `user` may have no more than their share of the cluster, if it is to be there.
    [[nodiscard]] bool holds_back(UserId user, const std::string& node,
                                  const NodeResources& resources) const;
    [[nodiscard]] bool holds_back(UserId user) const;
  };

  [[nodiscard]] std::optional<Error> why_refused(const Request& request, Time now) const;
  void record(const std::string& node, const Grant& grant_record);
  void begin(RequestId request_id, Time now, Decisions& decisions);
  void close(RequestId request_id);
  void set_deadline(RequestId request_id, Time deadline);

  // In queue.cpp.
  [[nodiscard]] std::string why_never(const Request& request, unsigned workers) const;
  [[nodiscard]] bool may_use(const Request& request, const std::string& node,
                             const NodeResources& resources) const;
  [[nodiscard]] unsigned room_for(const Request& request, unsigned workers) const;
  [[nodiscard]] Resources quota_left(UserId user) const;
  [[nodiscard]] Resources share_left(const Open& open, const Resources& share) const;
  [[nodiscard]] bool is_entitled(const Open& open, const Resources& share) const;
  [[nodiscard]] Contention find_contention() const;
  [[nodiscard]] std::vector<Inventory::Share> find_room(const Open& open, Resources allowed,
                                                        Time now,
                                                        const Contention* shunned = nullptr) const;
  bool try_grant(RequestId request_id, const Contention& contention, Time now,
                 Decisions& decisions);
  void grant_all(Time now, Decisions& decisions);
  [[nodiscard]] std::string why_waiting(const Open& open, const Contention& contention) const;
  [[nodiscard]] std::string why_no_room(const Open& open, const Contention& contention) const;
  void tell_waiting(Decisions& decisions) const;

  Policy policy_;
  std::uint64_t next_grant_;
  Inventory inventory_;
  Accounts accounts_;
  std::map<std::string, std::map<GrantId, Grant>> grants_;  ///< By node.
  std::map<RequestId, Open> open_;
  std::size_t open_for_memory_ = 0;
  std::map<UserId, Line> lines_;
  std::map<NodeSelector, std::map<UserId, std::set<RequestId>>> by_selector_;
  std::set<std::pair<Time, RequestId>> deadlines_;
  std::map<Hold, std::string> holds_;
  std::string note_;
  bool has_had_a_node_ = false;
  Time unsure_until_;  ///< After a restart, other nodes may be on their way back until then.
};

/// What that many workers need, not counting memory that only comes with their cores.
Resources least_load(const WorkerSpec& spec, unsigned workers);
/// "4 cores and 1 GiB", less what is unlimited.
std::string describe(const Resources& load);

}  // namespace fallow::manager
