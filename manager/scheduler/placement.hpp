#pragma once

#include <optional>

#include "manager/scheduler/request_queue.hpp"

namespace fallow::manager {

/// What one grant holds on one node.
struct Grant {
  GrantId id{};
  LeaseName lease;
  unsigned workers = 0;
  std::vector<unsigned> cores;
  Bytes memory_per_worker = 0;
  Time ends;
  unsigned paused_workers = 0;  ///< They are not among `workers`.
  Bytes paused_memory = 0;
  unsigned paused_for_share = 0;
  unsigned cores_per_worker = workers == 0 ? 0 : static_cast<unsigned>(cores.size()) / workers;

  [[nodiscard]] Bytes memory() const { return workers * memory_per_worker + paused_memory; }
  [[nodiscard]] Resources resources() const { return {cores.size(), memory()}; }
};

using GrantsByNode = std::map<std::string, std::map<GrantId, Grant>>;

struct SchedulingPolicy {
  /// The most time that a lease may have left.
  Duration longest_lease = 24h;
  Quotas quotas{};
  /// If it is set, requests are judged by it, and not by the nodes that there are now.
  std::optional<PilotCapacity> pilots{};
  /// Whether cores are taken back for a user who waits for their share.
  bool reclaims = true;
  /// How long a worker keeps its cores before they can be taken so.
  Duration min_run_time = 1s;
};

/// Workers that a user lacks, within their share: new ones, or paused ones that are to go on.
struct Claim {
  OpenRequest open;
  unsigned most = 0;
};

/// The nodes on which cores are being freed for one user.
struct Reservation {
  UserId user = 0;
  std::set<std::string> nodes{};
  bool is_open = false;  ///< Until then, that user gets nothing of them either.
};

/// Who waits for their fair share, and so holds others to theirs.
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

/// Says where a request fits now, under quotas and fair share, or why it does not. It changes
/// nothing.
///
/// Every user who holds or waits has an equal share of the cluster. Anybody may take more, except
/// while another waits for what is within their own.
class Placement {
 public:
  using Shares = std::vector<Inventory::Share>;

  Placement(const SchedulingPolicy& policy, const Inventory& inventory,
            const UserHoldings& holdings, const GrantsByNode& grants,
            const Reservation& reservation)
      : policy_(policy),
        inventory_(inventory),
        holdings_(holdings),
        grants_(grants),
        reservation_(reservation) {}

  [[nodiscard]] const SchedulingPolicy& policy() const { return policy_; }
  [[nodiscard]] const Inventory& inventory() const { return inventory_; }
  [[nodiscard]] const UserHoldings& holdings() const { return holdings_; }
  /// Null if it has ended.
  [[nodiscard]] const Grant* find_grant(const std::string& node, GrantId id) const;

  [[nodiscard]] Resources share() const;
  /// Those of the user who holds least come first. There are none if nobody is past their share.
  [[nodiscard]] std::vector<Claim> find_claims(const RequestQueue& queue) const;
  [[nodiscard]] std::set<std::string> nodes_held_past_share() const;
  /// Whether the node would be granted, if it had room.
  [[nodiscard]] bool could_use(const Request& request, const std::string& node) const;

  /// The result points into the queue.
  [[nodiscard]] Contention find_contention(const RequestQueue& queue) const;
  /// Empty unless there is room for the fewest workers that are of use.
  [[nodiscard]] Shares place(const OpenRequest& open, const Contention& contention, Time now) const;
  /// How many of `workers` fit now, whatever the quota and the share.
  [[nodiscard]] unsigned room_for(const Request& request, unsigned workers) const;
  [[nodiscard]] Resources quota_left(UserId user) const;

  /// Empty if an idle cluster would have room.
  [[nodiscard]] std::string why_never(const Request& request, unsigned workers) const;
  [[nodiscard]] std::string why_no_room(const OpenRequest& open,
                                        const Contention& contention) const;

 private:
  [[nodiscard]] bool may_use(const Request& request, const std::string& node,
                             const NodeResources& resources) const;
  [[nodiscard]] Resources share_left(const OpenRequest& open, const Resources& share) const;
  [[nodiscard]] bool is_entitled(const OpenRequest& open, const Resources& share) const;
  void add_claims(UserId user, const RequestQueue& queue, std::vector<Claim>& claims) const;
  [[nodiscard]] Shares find_room(const OpenRequest& open, Resources allowed, Time now,
                                 const Contention* shunned = nullptr) const;

  const SchedulingPolicy& policy_;
  const Inventory& inventory_;
  const UserHoldings& holdings_;
  const GrantsByNode& grants_;
  const Reservation& reservation_;
};

/// What that many workers need, not counting memory that only comes with their cores.
Resources least_resources(const WorkerSpec& spec, unsigned workers);
/// "4 cores and 1 GiB", less what is unlimited.
std::string describe(const Resources& amount);

}  // namespace fallow::manager
