#pragma once

#include <fallow/error.hpp>
#include <optional>
#include <variant>

#include "manager/scheduler/share_reclaimer.hpp"

namespace fallow::manager {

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
  Grant grant;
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
  unsigned paused_workers = 0;
  unsigned paused_for_share = 0;
  unsigned cores = 0;
  Bytes memory = 0;
  std::set<std::string> nodes;
  Time ends;
  std::string reason;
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
class Scheduler {
 public:
  /// Grant ids count up from `first_grant`, which must differ from one run to the next.
  Scheduler(SchedulingPolicy policy, GrantId first_grant)
      : policy_(std::move(policy)), next_grant_(static_cast<std::uint64_t>(first_grant)) {}

  /// Replaces any node of that name. Throws, and changes nothing, if the figures do not add up.
  Decisions on_register(const Registration& node, Time now);
  /// Follow it with `on_tick`.
  void on_node_lost(const std::string& node);
  /// The node must be registered.
  Decisions on_features(const std::string& node, const image::Features& features, Time now);
  /// An empty reason resumes the node, which must be registered.
  Decisions on_drain(const std::string& node, const std::string& reason, Time now);
  Decisions on_grant_ended(const std::string& node, GrantId id, Time now);
  /// Its workers have been moved, paused, resumed or reclaimed. Throws if it cannot be so.
  Decisions on_grant_changed(const std::string& node, const Grant& changed, Time now);
  /// Answers a Survey.
  Decisions on_yieldable(const std::string& node, std::vector<node::Yieldable> workers, Time now);
  Decisions on_lendable(const std::string& node, const node::Lendable& lendable, Time now);
  /// Follow it with `on_tick`.
  void on_slurm_plans(const std::string& node, const SlurmPlans& slurm_plans);

  /// What is held stays so, even past a new quota.
  Decisions on_policy(SchedulingPolicy policy, Time now);
  // With an empty text, each is lifted. Those who wait are told.
  Decisions on_hold(Hold hold, const std::string& reason, Time now);
  /// Something to add to the reason why a request waits.
  Decisions on_note(const std::string& note);

  Decisions on_request(RequestId request_id, const Request& request, Time now);
  Decisions on_withdraw(RequestId request_id, Time now);
  Decisions on_refuse(const std::vector<RequestId>& request_ids, const Error& why, Time now);
  /// Returns the grants whose nodes must be told. Throws if the site does not allow it.
  std::set<GrantRef> on_extend(UserId user, const std::string& lease, Duration time_left, Time now,
                               const std::set<GrantId>& expected = {});
  Decisions on_tick(Time now);
  /// When `on_tick` next has something to do.
  [[nodiscard]] std::optional<Time> next_deadline() const;

  /// What nodes must be told, after the decisions of any event.
  std::vector<NodeOrder> take_orders() { return reclaimer_.take_orders(); }

  [[nodiscard]] const Inventory& inventory() const { return inventory_; }
  [[nodiscard]] const UserHoldings& holdings() const { return holdings_; }
  /// Why nothing is granted; empty if things are.
  [[nodiscard]] std::string hold() const { return holds_.empty() ? "" : holds_.begin()->second; }
  [[nodiscard]] std::vector<Demand> demand() const;

  // With no user, these cover everybody.
  [[nodiscard]] std::vector<LeaseSummary> leases(std::optional<UserId> user = {}) const;
  struct Parts {
    std::set<GrantRef> grants;
    std::vector<RequestId> requests;
  };
  [[nodiscard]] Parts parts_of(std::optional<UserId> user, const std::string& lease) const;
  [[nodiscard]] const Grant& grant_at(const GrantRef& place) const {
    return grants_.at(place.first).at(place.second);
  }
  /// When an open request's wait, or once it has begun its lease, ends.
  [[nodiscard]] Time deadline_of(RequestId request_id) const {
    return queue_.at(request_id).deadline;
  }

 private:
  [[nodiscard]] Placement placement() const {
    return {policy_, inventory_, holdings_, grants_, reclaimer_.reservation()};
  }
  [[nodiscard]] Contention find_contention() const { return placement().find_contention(queue_); }
  [[nodiscard]] std::optional<Error> why_refused(const Request& request, Time now) const;
  void record(const std::string& node, const Grant& grant);
  void begin(RequestId request_id, Time now, Decisions& decisions);
  void close(RequestId request_id);
  bool try_grant(RequestId request_id, const Contention& contention, Time now,
                 Decisions& decisions);
  void grant_all(Time now, Decisions& decisions);
  void schedule(Time now, Decisions& decisions);
  [[nodiscard]] std::string why_waiting(const OpenRequest& open,
                                        const Contention& contention) const;
  void tell_waiting(Decisions& decisions) const;

  SchedulingPolicy policy_;
  std::uint64_t next_grant_;
  Inventory inventory_;
  UserHoldings holdings_;
  GrantsByNode grants_;
  RequestQueue queue_;
  ShareReclaimer reclaimer_;
  std::map<Hold, std::string> holds_;
  std::string note_;
  bool has_had_a_node_ = false;
  Time unsure_until_;  ///< After a restart, other nodes may be on their way back until then.
};

}  // namespace fallow::manager
