#pragma once

#include "common/resources/yield.hpp"
#include "manager/scheduler/placement.hpp"

namespace fallow::manager {

/// By node.
using YieldableByNode = std::map<std::string, std::vector<node::Yieldable>>;

/// Whose cores a claim is to get.
struct SharePlan {
  YieldableByNode chosen;
  unsigned workers = 0;  ///< How many the claim should then get at once.
};

/// Chooses among the workers of users who hold more than `share` cores: idle ones first, and of
/// each kind those of the user who holds most. It chooses none whose cores would be of no use to
/// the claim, for want of memory or of more cores.
SharePlan plan_share(const Claim& claim, std::uint64_t share, const YieldableByNode& yieldable,
                     const Placement& placement);

}  // namespace fallow::manager
