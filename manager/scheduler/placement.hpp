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
            const UserHoldings& holdings, const GrantsByNode& grants)
      : policy_(policy), inventory_(inventory), holdings_(holdings), grants_(grants) {}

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
  [[nodiscard]] Shares find_room(const OpenRequest& open, Resources allowed, Time now,
                                 const Contention* shunned = nullptr) const;

  const SchedulingPolicy& policy_;
  const Inventory& inventory_;
  const UserHoldings& holdings_;
  const GrantsByNode& grants_;
};

/// What that many workers need, not counting memory that only comes with their cores.
Resources least_resources(const WorkerSpec& spec, unsigned workers);
/// "4 cores and 1 GiB", less what is unlimited.
std::string describe(const Resources& amount);

}  // namespace fallow::manager
