#include "manager/scheduler/placement.hpp"

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::manager {
namespace {

unsigned count_workers(const std::vector<Inventory::Share>& shares) {
  unsigned total = 0;
  for (const Inventory::Share& share : shares) total += share.workers;
  return total;
}

}  // namespace

Resources least_resources(const WorkerSpec& spec, unsigned workers) {
  // No node has so much, and any more could overflow.
  return {std::uint64_t{workers} * spec.cores,
          workers * std::min(spec.memory, kUnlimited.memory / (workers + 1))};
}

std::string describe(const Resources& amount) {
  std::vector<std::string> parts;
  if (amount.cores != kUnlimited.cores) parts.push_back(counted(amount.cores, "core"));
  if (amount.memory != kUnlimited.memory) parts.push_back(format_bytes(amount.memory));
  return join(parts, " and ");
}

std::string Placement::why_never(const Request& request, unsigned workers) const {
  if (policy_.pilots && !request.selector.only.empty() && inventory_.nodes().empty())
    return "no pilot runs, and none is started for a lease that names its nodes. Name them in "
           "`fallow pilot --sbatch=--nodelist=NODES` instead";
  if (!policy_.pilots || !request.selector.only.empty())
    return inventory_.why_never(request.spec, workers, request.selector);
  // More pilots would be like those that there are.
  const std::string why = inventory_.why_none_fits({.needs = request.selector.needs});
  return why.empty() ? manager::why_never(request.spec, workers, *policy_.pilots) : why;
}

bool Placement::may_use(const Request& request, const std::string& node,
                        const NodeResources& resources) const {
  const UserId user = request.lease.user;
  if (resources.lendable().owner.value_or(user) != user) return false;
  if (reservation_.nodes.contains(node) && (user != reservation_.user || !reservation_.is_open))
    return false;
  if (!resources.lendable().one_user || !resources.is_leased()) return true;
  return std::ranges::all_of(grants_.at(node),
                             [&](const auto& held) { return held.second.lease.user == user; });
}

unsigned Placement::room_for(const Request& request, unsigned workers) const {
  return count_workers(
      inventory_.find_room(request.spec, workers, request.selector,
                           [&](const std::string& node, const NodeResources& resources) {
                             return may_use(request, node, resources);
                           }));
}

Resources Placement::quota_left(UserId user) const {
  return policy_.quotas.of(user).less(holdings_.of(user).held);
}

Resources Placement::share_left(const OpenRequest& open, const Resources& share) const {
  Resources left = share.less(holdings_.of(open.request.lease.user).held);
  // Memory that comes with the cores is as fair as they are, however the nodes differ.
  if (open.request.spec.memory == 0) left.memory = kUnlimited.memory;
  return left;
}

bool Contention::holds_back(UserId user) const {
  return std::ranges::any_of(
      entitled, [&](const auto& entry) { return entry.second.size() > entry.second.count(user); });
}

bool Contention::holds_back(UserId user, const std::string& node,
                            const NodeResources& resources) const {
  return !resources.lendable().owner && std::ranges::any_of(entitled, [&](const auto& entry) {
    return entry.second.size() > entry.second.count(user) && entry.first->covers(node, resources);
  });
}

bool Placement::is_entitled(const OpenRequest& open, const Resources& share) const {
  const Request& request = open.request;
  const Resources needed = least_resources(request.spec, open.least());
  return needed.fits_in(share_left(open, share)) &&
         needed.fits_in(quota_left(request.lease.user)) && why_never(request, open.least()).empty();
}

Resources Placement::share() const {
  const std::size_t users = std::max<std::size_t>(holdings_.all().size(), 1);
  const Inventory::Totals& totals = inventory_.totals();
  return {std::max<std::uint64_t>(totals.cores / users, 1), totals.memory / users};
}

const Grant* Placement::find_grant(const std::string& node, GrantId id) const {
  const auto held = grants_.find(node);
  return held != grants_.end() && held->second.contains(id) ? &held->second.at(id) : nullptr;
}

bool Placement::could_use(const Request& request, const std::string& node) const {
  const auto found = inventory_.nodes().find(node);
  return found != inventory_.nodes().end() && found->second.lends() &&
         request.selector.covers(node, found->second) && may_use(request, node, found->second);
}

std::set<std::string> Placement::nodes_held_past_share() const {
  std::set<std::string> nodes;
  for (const auto& [user, holding] : holdings_.all()) {
    if (holding.held.cores <= share().cores) continue;
    for (const auto& [lease, places] : holding.leases) {
      for (const auto& [node, grant] : places) nodes.insert(node);
    }
  }
  return nodes;
}

std::vector<Claim> Placement::find_claims(const RequestQueue& queue) const {
  std::multimap<std::uint64_t, UserId> by_cores;
  for (const auto& [user, holding] : holdings_.all()) by_cores.emplace(holding.held.cores, user);
  std::vector<Claim> claims;
  if (by_cores.empty() || by_cores.rbegin()->first <= share().cores) return claims;
  for (const auto& [cores, user] : by_cores) {
    if (cores < share().cores) add_claims(user, queue, claims);
  }
  return claims;
}

void Placement::add_claims(UserId user, const RequestQueue& queue,
                           std::vector<Claim>& claims) const {
  // Of each sort. The rest of a long queue has its turn once these have been served.
  constexpr std::size_t kMostClaims = 16;
  std::size_t limit = claims.size() + kMostClaims;
  const auto add = [&](const OpenRequest& open) {
    const WorkerSpec& spec = open.request.spec;
    if (claims.size() == limit || spec.is_memory() || !is_entitled(open, share())) return;
    const Resources fair = share_left(open, share());
    const std::uint64_t most = std::min({std::uint64_t{open.missing},
                                         spec.within(std::min(fair.cores, quota_left(user).cores)),
                                         fair.memory / std::max<Bytes>(spec.memory, 1)});
    claims.push_back({open, static_cast<unsigned>(most)});
  };
  for (const auto& [lease, places] : holdings_.of(user).leases) {
    for (const auto& [node, id] : places) {
      const Grant& grant = grants_.at(node).at(id);
      if (grant.paused_workers == 0) continue;
      // To go on, it needs the rest of its memory too.
      const Bytes kept =
          std::min(grant.paused_memory / grant.paused_workers, grant.memory_per_worker);
      add({.request = {.lease = grant.lease,
                       .spec = {grant.cores_per_worker,
                                std::max<Bytes>(grant.memory_per_worker - kept, 1)},
                       .selector = {.only = {node}}},
           .missing = grant.paused_workers,
           .begun = true,
           .deadline = grant.ends});
    }
  }
  limit = claims.size() + kMostClaims;
  if (!queue.by_user().contains(user)) return;
  for (const auto& [has_begun, request_id] : queue.by_user().at(user)) add(queue.at(request_id));
}

Contention Placement::find_contention(const RequestQueue& queue) const {
  Contention contention{share()};
  if (holdings_.all().size() <= 1) return contention;
  const auto is_due = [&](RequestId request_id) {
    return is_entitled(queue.at(request_id), contention.share);
  };
  for (const auto& [selector, waiting] : queue.by_selector()) {
    for (const auto& [user, request_ids] : waiting) {
      if (holdings_.of(user).held.cores >= contention.share.cores || quota_left(user).cores == 0 ||
          std::ranges::none_of(request_ids, is_due))
        continue;
      contention.entitled[&selector].insert(user);
      if (contention.entitled[&selector].size() == 2) break;  // Enough to hold everybody back.
    }
  }
  return contention;
}

/// Room for as many workers as fit now, within `allowed`, and not where `shunned` holds the user
/// back.
Placement::Shares Placement::find_room(const OpenRequest& open, Resources allowed, Time now,
                                       const Contention* shunned) const {
  const WorkerSpec& spec = open.request.spec;
  const auto most =
      static_cast<unsigned>(std::min<std::uint64_t>(open.missing, spec.within(allowed.cores)));
  if (most < open.least()) return {};
  std::vector<Inventory::Share> shares;
  // First the nodes that Slurm will leave alone for a call's length, then the others. Those that
  // have failed the lease are a last resort.
  enum class Tier { calm, planned, avoided };
  const auto tier_of = [&](const std::string& node, const NodeResources& resources) {
    if (open.request.avoid.contains(node)) return Tier::avoided;
    return resources.slurm_plans.busy_from > now + open.request.call_length ? Tier::calm
                                                                            : Tier::planned;
  };
  for (const Tier tier : {Tier::calm, Tier::planned, Tier::avoided}) {
    const unsigned found = count_workers(shares);
    if (tier == Tier::avoided && (found >= open.least() || open.request.avoid.empty())) break;
    const auto more = inventory_.find_room(
        spec, most - found, open.request.selector,
        [&](const std::string& node, const NodeResources& resources) {
          return tier_of(node, resources) == tier && may_use(open.request, node, resources) &&
                 (shunned == nullptr ||
                  !shunned->holds_back(open.request.lease.user, node, resources));
        });
    shares.insert(shares.end(), more.begin(), more.end());
  }
  for (Inventory::Share& share : shares) {
    const Bytes each = inventory_.nodes().at(share.node).memory_for(spec);
    share.workers = static_cast<unsigned>(std::min<Bytes>(share.workers, allowed.memory / each));
    allowed.memory -= share.workers * each;
  }
  std::erase_if(shares, [](const Inventory::Share& share) { return share.workers == 0; });
  return shares;
}

Placement::Shares Placement::place(const OpenRequest& open, const Contention& contention,
                                   Time now) const {
  const Request& request = open.request;
  if (inventory_.totals().idle_cores < least_resources(request.spec, open.least()).cores) return {};
  const Resources quota = quota_left(request.lease.user);
  Shares shares = find_room(open, quota, now, &contention);
  if (count_workers(shares) < open.least() && contention.holds_back(request.lease.user)) {
    const Resources fair = share_left(open, contention.share);
    shares = find_room(
        open, {std::min(quota.cores, fair.cores), std::min(quota.memory, fair.memory)}, now);
  }
  if (count_workers(shares) < open.least()) return {};
  return shares;
}

std::string Placement::why_no_room(const OpenRequest& open, const Contention& contention) const {
  const Request& request = open.request;
  const UserId user = request.lease.user;
  const unsigned wanted = open.begun ? open.missing : request.min_workers;
  const unsigned room = room_for(request, wanted);
  const std::string needs = "it needs " + describe(request.spec, wanted);
  if (!least_resources(request.spec, open.least()).fits_in(quota_left(user)) ||
      (room >= open.least() &&
       count_workers(find_room(open, quota_left(user), Time())) < open.least())) {
    return fmt::format("{}, and you hold {} of your quota of {}", needs,
                       describe(holdings_.of(user).held), describe(policy_.quotas.of(user)));
  }
  if (room >= open.least()) {
    return fmt::format("{}, which is past your share of {} while others wait", needs,
                       describe(contention.share));
  }
  const Inventory::Totals& totals = inventory_.totals();
  std::string others;
  if (totals.job_cores > 0) others += "; Slurm's jobs hold " + counted(totals.job_cores, "core");
  if (request.spec.is_memory() && totals.idle_cores + totals.job_cores < totals.cores)
    others += "; a lease of cores takes their share of the memory, unless it sets `memory`";
  if (totals.drained > 0) others += "; " + counted(totals.drained, "node") + " drained";
  if (!request.selector.only.empty() || !request.selector.except.empty())
    others += "; the lease names or excludes nodes";
  if (const Partitions& partitions = request.selector.partitions)
    others += ". You may use " + join({partitions->begin(), partitions->end()}, ", ") +
              "; see `fallow nodes`";
  return fmt::format("{}, and there is room for {} ({} of {} and {} of {} are idle{})", needs, room,
                     totals.idle_cores, counted(totals.cores, "core"),
                     format_bytes(totals.idle_memory), format_bytes(totals.memory), others);
}

}  // namespace fallow::manager
