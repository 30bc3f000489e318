// The part of the Scheduler that decides whose turn it is.
#include <tuple>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "manager/scheduler/scheduler.hpp"

namespace fallow::manager {
namespace {

unsigned count_workers(const std::vector<Inventory::Share>& shares) {
  unsigned total = 0;
  for (const Inventory::Share& share : shares) total += share.workers;
  return total;
}

double fraction(std::uint64_t part, std::uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<std::uint64_t>(whole, 1));
}

}  // namespace

Resources least_load(const WorkerSpec& spec, unsigned workers) {
  // No node has so much, and any more could overflow.
  return {std::uint64_t{workers} * spec.cores,
          workers * std::min(spec.memory, kUnlimited.memory / (workers + 1))};
}

std::string describe(const Resources& load) {
  std::vector<std::string> parts;
  if (load.cores != kUnlimited.cores) parts.push_back(counted(load.cores, "core"));
  if (load.memory != kUnlimited.memory) parts.push_back(format_bytes(load.memory));
  return join(parts, " and ");
}

std::string Scheduler::why_never(const Request& request, unsigned workers) const {
  if (policy_.pilots && !request.selector.only.empty() && inventory_.nodes().empty())
    return "no pilot runs, and none is started for a lease that names its nodes. Name them in "
           "`fallow pilot --sbatch=--nodelist=NODES` instead";
  if (!policy_.pilots || !request.selector.only.empty())
    return inventory_.why_never(request.spec, workers, request.selector);
  // More pilots would be like those that there are.
  const std::string why = inventory_.why_none_fits({.needs = request.selector.needs});
  return why.empty() ? manager::why_never(request.spec, workers, *policy_.pilots) : why;
}

bool Scheduler::may_use(const Request& request, const std::string& node,
                        const NodeResources& resources) const {
  const UserId user = request.lease.user;
  if (resources.lendable().owner.value_or(user) != user) return false;
  if (!resources.lendable().one_user || !resources.is_leased()) return true;
  return std::ranges::all_of(grants_.at(node),
                             [&](const auto& held) { return held.second.lease.user == user; });
}

unsigned Scheduler::room_for(const Request& request, unsigned workers) const {
  return count_workers(
      inventory_.find_room(request.spec, workers, request.selector,
                           [&](const std::string& node, const NodeResources& resources) {
                             return may_use(request, node, resources);
                           }));
}

Resources Scheduler::quota_left(UserId user) const {
  return policy_.quotas.of(user).less(accounts_.of(user).held);
}

Resources Scheduler::share_left(const Open& open, const Resources& share) const {
  Resources left = share.less(accounts_.of(open.request.lease.user).held);
  // Memory that comes with the cores is as fair as they are, however the nodes differ.
  if (open.request.spec.memory == 0) left.memory = kUnlimited.memory;
  return left;
}

bool Scheduler::Contention::holds_back(UserId user) const {
  return std::ranges::any_of(
      entitled, [&](const auto& entry) { return entry.second.size() > entry.second.count(user); });
}

bool Scheduler::Contention::holds_back(UserId user, const std::string& node,
                                       const NodeResources& resources) const {
  return !resources.lendable().owner && std::ranges::any_of(entitled, [&](const auto& entry) {
    return entry.second.size() > entry.second.count(user) && entry.first->covers(node, resources);
  });
}

bool Scheduler::is_entitled(const Open& open, const Resources& share) const {
  const Request& request = open.request;
  const Resources needed = least_load(request.spec, open.least());
  return needed.fits_in(share_left(open, share)) &&
         needed.fits_in(quota_left(request.lease.user)) && why_never(request, open.least()).empty();
}

Scheduler::Contention Scheduler::find_contention() const {
  const std::size_t users = std::max<std::size_t>(accounts_.all().size(), 1);
  const Inventory::Totals& totals = inventory_.totals();
  Contention contention{{std::max<std::uint64_t>(totals.cores / users, 1), totals.memory / users}};
  if (users == 1) return contention;
  const auto is_due = [&](RequestId request_id) {
    return is_entitled(open_.at(request_id), contention.share);
  };
  for (const auto& [selector, waiting] : by_selector_) {
    for (const auto& [user, request_ids] : waiting) {
      if (accounts_.of(user).held.cores >= contention.share.cores || quota_left(user).cores == 0 ||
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
std::vector<Inventory::Share> Scheduler::find_room(const Open& open, Resources allowed, Time now,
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

bool Scheduler::try_grant(RequestId request_id, const Contention& contention, Time now,
                          Decisions& decisions) {
  Open& open = open_.at(request_id);
  const Request& request = open.request;
  if (inventory_.totals().idle_cores < least_load(request.spec, open.least()).cores) return false;
  const Resources quota = quota_left(request.lease.user);
  auto shares = find_room(open, quota, now, &contention);
  if (count_workers(shares) < open.least() && contention.holds_back(request.lease.user)) {
    const Resources fair = share_left(open, contention.share);
    shares = find_room(
        open, {std::min(quota.cores, fair.cores), std::min(quota.memory, fair.memory)}, now);
  }
  if (count_workers(shares) < open.least()) return false;

  begin(request_id, now, decisions);
  for (const Inventory::Share& share : shares) {
    Grant grant_record{GrantId{next_grant_++}, request.lease, share.workers, {}, 0, open.deadline};
    inventory_.change(share.node, [&](NodeResources& resources) {
      grant_record.cores = resources.take(request.spec, share.workers);
      grant_record.memory_per_worker = resources.memory_for(request.spec);
    });
    record(share.node, grant_record);
    open.missing -= share.workers;
    decisions.push_back({request_id, Offer{share.node, std::move(grant_record)}});
  }
  if (open.missing == 0) close(request_id);
  return true;
}

/// The user who holds least comes first, then the one served longest ago, then the one whose line
/// has the first claim.
void Scheduler::grant_all(Time now, Decisions& decisions) {
  const Inventory::Totals& totals = inventory_.totals();
  for (bool granted = holds_.empty(); granted && (totals.idle_cores > 0 || open_for_memory_ > 0);) {
    std::vector<std::tuple<double, std::uint64_t, Line::value_type, UserId>> order;
    for (const auto& [user, line] : lines_) {
      if (quota_left(user).cores == 0 && open_for_memory_ == 0) continue;
      const Accounts::Account& account = accounts_.of(user);
      order.emplace_back(std::max(fraction(account.held.cores, totals.cores),
                                  fraction(account.held.memory, totals.memory)),
                         account.last_served, *line.begin(), user);
    }
    std::ranges::sort(order);
    const Contention contention = find_contention();
    granted = std::ranges::any_of(order, [&](const auto& entry) {
      // A grant changes the line, so nothing of it is touched after one.
      for (const auto& [has_begun, request_id] : lines_.at(std::get<3>(entry))) {
        if (try_grant(request_id, contention, now, decisions)) return true;
      }
      return false;
    });
  }
}

std::vector<Demand> Scheduler::demand() const {
  std::vector<Demand> demands;
  std::map<UserId, Resources> quotas;
  for (const auto& [request_id, open] : open_) {
    const Request& request = open.request;
    Resources& quota =
        quotas.try_emplace(request.lease.user, quota_left(request.lease.user)).first->second;
    const auto wanted = static_cast<unsigned>(
        std::min({std::uint64_t{open.missing}, request.spec.within(quota.cores),
                  quota.memory / std::max<Bytes>(request.spec.memory, 1)}));
    // A new pilot would hardly come under a name that is asked for.
    if (!holds_.empty() || wanted < open.least() || !request.selector.only.empty() ||
        !why_never(request, open.least()).empty())
      continue;
    quota = quota.less(least_load(request.spec, wanted));
    demands.push_back({request.spec, wanted - room_for(request, wanted)});
  }
  return demands;
}

void Scheduler::tell_waiting(Decisions& decisions) const {
  const Contention contention = find_contention();
  for (const auto& [request_id, open] : open_)
    decisions.push_back({request_id, Waiting{why_waiting(open, contention)}});
}

std::string Scheduler::why_waiting(const Open& open, const Contention& contention) const {
  if (!holds_.empty()) return hold();
  if (std::string why = inventory_.why_none_fits(open.request.selector); !why.empty()) return why;
  if (!inventory_.nodes().empty())
    return why_no_room(open, contention) + (note_.empty() ? "" : "; " + note_);
  if (!note_.empty()) return note_;
  return policy_.pilots ? "a pilot job is being submitted"
                        : "no executor has registered with the manager";
}

std::string Scheduler::why_no_room(const Open& open, const Contention& contention) const {
  const Request& request = open.request;
  const UserId user = request.lease.user;
  const unsigned wanted = open.begun ? open.missing : request.min_workers;
  const unsigned room = room_for(request, wanted);
  const std::string needs = "it needs " + describe(request.spec, wanted);
  if (!least_load(request.spec, open.least()).fits_in(quota_left(user)) ||
      (room >= open.least() &&
       count_workers(find_room(open, quota_left(user), Time())) < open.least())) {
    return fmt::format("{}, and you hold {} of your quota of {}", needs,
                       describe(accounts_.of(user).held), describe(policy_.quotas.of(user)));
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
