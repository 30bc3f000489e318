#include "manager/scheduler/scheduler.hpp"

#include <tuple>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager {
namespace {

/// Longer than an executor waits between tries to reconnect.
constexpr Duration kNodesReturnWithin = 10s;

double fraction(std::uint64_t part, std::uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<std::uint64_t>(whole, 1));
}

bool is_possible(const Grant& grant, std::size_t cores, Bytes memory) {
  const std::set<unsigned> distinct(grant.cores.begin(), grant.cores.end());
  const bool is_memory = grant.cores_per_worker == 0;
  return grant.cores.size() == std::size_t{grant.workers} * grant.cores_per_worker &&
         distinct.size() == grant.cores.size() && grant.cores_per_worker <= cores &&
         (!is_memory || grant.workers <= limits::kParts) &&
         grant.paused_workers <= (is_memory ? 0 : cores) &&
         grant.paused_for_share <= grant.paused_workers &&
         std::ranges::all_of(grant.cores, [&](unsigned core) { return core < cores; }) &&
         std::max(grant.memory_per_worker, grant.paused_memory) <= memory;
}

std::string why_paused(const LeaseSummary& lease, const std::string& node) {
  if (lease.paused_for_share == 0) return "Slurm jobs need the cores of " + node;
  if (lease.paused_for_share == lease.paused_workers) return "another user needs their share";
  return "Slurm jobs need cores, and another user needs their share";
}

}  // namespace

// Nodes.

Decisions Scheduler::on_register(const Registration& node, Time now) {
  if (node.core_domains.empty() || node.core_domains.size() > limits::kCoresPerNode ||
      node.memory == 0 || node.memory > limits::kMemoryPerNode) {
    fail(ErrorCode::invalid_argument, "a node must lend 1 to {} cores, and memory up to {}",
         limits::kCoresPerNode, format_bytes(limits::kMemoryPerNode));
  }
  NodeResources resources(node.core_domains, node.memory, node.near_domains);
  resources.slurm_plans = node.slurm_plans;
  resources.drained = node.drained;
  std::set<GrantId> seen;
  for (const Grant& grant : node.grants) {
    if ((grant.workers == 0 && grant.paused_workers == 0) ||
        !is_possible(grant, node.core_domains.size(), node.memory) ||
        !seen.insert(grant.id).second) {
      fail(ErrorCode::protocol, "the node reports a grant that cannot be");
    }
    resources.take(grant.cores, grant.memory(), grant.paused_memory);
  }
  if (node.lendable) resources.set_lendable(*node.lendable);
  on_node_lost(node.name);
  inventory_.add(node.name, std::move(resources), node.features);
  for (const Grant& grant : node.grants) record(node.name, grant);
  if (!std::exchange(has_had_a_node_, true) && node.is_returning)
    unsure_until_ = now + kNodesReturnWithin;
  return on_tick(now);
}

void Scheduler::on_node_lost(const std::string& node) {
  inventory_.remove(node);
  if (const auto lost = grants_.extract(node)) {
    for (const auto& [id, grant] : lost.mapped()) {
      holdings_.remove(grant.lease.user, grant.lease.id, {node, id}, grant.resources());
    }
  }
}

Decisions Scheduler::on_features(const std::string& node, const image::Features& features,
                                 Time now) {
  NodeResources resources = inventory_.nodes().at(node);
  inventory_.remove(node);
  inventory_.add(node, std::move(resources), features);
  return on_tick(now);
}

Decisions Scheduler::on_drain(const std::string& node, const std::string& reason, Time now) {
  inventory_.change(node, [&](NodeResources& resources) { resources.drained = reason; });
  return on_tick(now);
}

void Scheduler::record(const std::string& node, const Grant& grant) {
  grants_[node][grant.id] = grant;
  holdings_.add(grant.lease.user, grant.lease.id, {node, grant.id}, grant.resources());
}

Decisions Scheduler::on_grant_ended(const std::string& node, GrantId id, Time now) {
  const auto held = grants_.find(node);
  if (held == grants_.end()) return {};
  const auto ended = held->second.extract(id);
  if (!ended) return {};
  const Grant& grant = ended.mapped();
  inventory_.change(node, [&](NodeResources& resources) {
    resources.give_back(grant.cores, grant.memory(), grant.paused_memory);
  });
  holdings_.remove(grant.lease.user, grant.lease.id, {node, id}, grant.resources());
  return on_tick(now);
}

Decisions Scheduler::on_grant_changed(const std::string& node, const Grant& changed, Time now) {
  const auto held = grants_.find(node);
  if (held == grants_.end() || !held->second.contains(changed.id)) return {};
  Grant& grant = held->second.at(changed.id);
  Grant after = grant;
  after.workers = changed.workers;
  after.cores = changed.cores;
  after.paused_workers = changed.paused_workers;
  after.paused_memory = changed.paused_memory;
  after.paused_for_share = changed.paused_for_share;
  if (!is_possible(after, inventory_.nodes().at(node).cores(), limits::kMemoryPerNode) ||
      after.workers + after.paused_workers > grant.workers + grant.paused_workers)
    fail(ErrorCode::protocol, "the node reports a worker that the grant does not have");
  if (after.workers + after.paused_workers == 0) return on_grant_ended(node, grant.id, now);
  const Grant before = std::exchange(grant, std::move(after));
  inventory_.change(node, [&](NodeResources& resources) {
    resources.give_back(before.cores, before.memory(), before.paused_memory);
    resources.take_anyway(grant.cores, grant.memory(), grant.paused_memory);
  });
  holdings_.change(grant.lease.user, before.resources(), grant.resources());
  return on_tick(now);
}

Decisions Scheduler::on_yieldable(const std::string& node, std::vector<node::Yieldable> workers,
                                  Time now) {
  reclaimer_.on_yieldable(node, std::move(workers));
  return on_tick(now);
}

Decisions Scheduler::on_lendable(const std::string& node, const node::Lendable& lendable,
                                 Time now) {
  inventory_.change(node, [&](NodeResources& resources) { resources.set_lendable(lendable); });
  return on_tick(now);
}

void Scheduler::on_slurm_plans(const std::string& node, const SlurmPlans& slurm_plans) {
  inventory_.change(node, [&](NodeResources& resources) { resources.slurm_plans = slurm_plans; });
}

// The whole cluster.

Decisions Scheduler::on_hold(Hold hold, const std::string& reason, Time now) {
  const std::string before = this->hold();
  holds_.erase(hold);
  if (!reason.empty()) holds_[hold] = reason;
  Decisions decisions = on_tick(now);
  if (this->hold() != before) tell_waiting(decisions);
  return decisions;
}

Decisions Scheduler::on_policy(SchedulingPolicy policy, Time now) {
  policy_ = std::move(policy);
  Decisions decisions = on_tick(now);
  tell_waiting(decisions);
  return decisions;
}

Decisions Scheduler::on_note(const std::string& note) {
  Decisions decisions;
  if (std::exchange(note_, note) != note) tell_waiting(decisions);
  return decisions;
}

// Requests.

std::optional<Error> Scheduler::why_refused(const Request& request, Time now) const {
  if (request.workers < 1 || request.workers > limits::kWorkers ||
      request.min_workers > request.workers ||
      (request.spec.is_memory() &&
       (request.spec.memory < limits::kLeastMemory || request.workers > limits::kParts))) {
    return make_error(
        ErrorCode::invalid_argument,
        "a lease has 1 to {} workers, no fewer than min_workers, of at least one core",
        limits::kWorkers);
  }
  if (request.time_limit > policy_.longest_lease && !request.refill) {
    return make_error(ErrorCode::never_fits,
                      "a time limit of {} is past this site's {}. Ask for less",
                      format_duration(request.time_limit), format_duration(policy_.longest_lease));
  }
  const unsigned least = std::max(request.min_workers, 1U);
  // With only the first of many nodes, there is nothing to judge by.
  std::string why =
      !request.refill && now >= unsure_until_ ? placement().why_never(request, least) : "";
  if (why.empty() && (request.spec.cores > limits::kCoresPerNode ||
                      request.spec.memory > limits::kMemoryPerNode)) {
    why = "no node is that large";
  }
  const Resources& quota = policy_.quotas.of(request.lease.user);
  if (why.empty() && !least_resources(request.spec, least).fits_in(quota))
    why = "your quota is " + describe(quota) + ". " + ask_for_less(request.spec, least);
  if (why.empty()) return {};
  return make_error(ErrorCode::never_fits, "{} can never fit: {}", describe(request.spec, least),
                    why);
}

Decisions Scheduler::on_request(RequestId request_id, const Request& request, Time now) {
  if (auto refusal = why_refused(request, now)) return {{request_id, Refused{*refusal}}};
  Request limited = request;
  if (request.time_limit == 0s || request.time_limit > policy_.longest_lease)
    limited.time_limit = policy_.longest_lease;
  queue_.add(request_id, limited, now + request.wait);
  holdings_.open_request(request.lease.user);

  Decisions decisions;
  if (request.min_workers == 0) begin(request_id, now, decisions);
  reclaimer_.on_new_request(now);
  schedule(now, decisions);
  if (queue_.contains(request_id))
    decisions.push_back(
        {request_id, Waiting{why_waiting(queue_.at(request_id), find_contention())}});
  return decisions;
}

void Scheduler::close(RequestId request_id) {
  if (!queue_.contains(request_id)) return;
  holdings_.close_request(queue_.at(request_id).request.lease.user);
  queue_.remove(request_id);
}

Decisions Scheduler::on_withdraw(RequestId request_id, Time now) {
  if (!queue_.contains(request_id)) return {};
  close(request_id);
  return on_tick(now);  // It may have been holding others back.
}

Decisions Scheduler::on_refuse(const std::vector<RequestId>& request_ids, const Error& why,
                               Time now) {
  for (const RequestId request_id : request_ids) close(request_id);
  Decisions decisions = on_tick(now);
  for (const RequestId request_id : request_ids) decisions.push_back({request_id, Refused{why}});
  return decisions;
}

Decisions Scheduler::on_tick(Time now) {
  Decisions decisions;
  std::optional<Contention> contention;
  for (const auto& [deadline, request_id] : queue_.by_deadline()) {
    if (deadline > now) break;
    const OpenRequest& open = queue_.at(request_id);
    if (!contention) contention = find_contention();
    const bool may_less_fit = holds_.empty() && inventory_.totals().idle_cores > 0;
    const Error error =
        open.begun ? Error(ErrorCode::lease_ended, "the lease reached its time limit")
                   : make_error(ErrorCode::no_capacity, "no lease after {}: {}. Wait longer, or {}",
                                format_duration(open.request.wait), why_waiting(open, *contention),
                                may_less_fit ? "ask for less" : "see `fallow nodes`");
    decisions.push_back({request_id, Refused{error}});
  }
  // Only now: the contention points into the requests.
  for (const Decision& refusal : decisions) close(refusal.request_id);
  schedule(now, decisions);
  return decisions;
}

std::optional<Time> Scheduler::next_deadline() const {
  Time next = reclaimer_.deadline();
  if (!queue_.by_deadline().empty()) next = std::min(next, queue_.by_deadline().begin()->first);
  return next == Time::max() ? std::nullopt : std::optional(next);
}

void Scheduler::begin(RequestId request_id, Time now, Decisions& decisions) {
  const OpenRequest& open = queue_.at(request_id);
  if (open.begun) return;
  queue_.begin(request_id, now + open.request.time_limit);
  decisions.push_back({request_id, Begun{open.request.time_limit}});
}

// Granting.

bool Scheduler::try_grant(RequestId request_id, const Contention& contention, Time now,
                          Decisions& decisions) {
  const OpenRequest& open = queue_.at(request_id);
  const Request& request = open.request;
  const Placement::Shares shares = placement().place(open, contention, now);
  if (shares.empty()) return false;

  begin(request_id, now, decisions);
  for (const Inventory::Share& share : shares) {
    Grant grant{GrantId{next_grant_++}, request.lease, share.workers, {}, 0, open.deadline};
    inventory_.change(share.node, [&](NodeResources& resources) {
      grant.memory_per_worker = resources.memory_for(request.spec);
      grant.cores = resources.take(request.spec, share.workers);
    });
    grant.cores_per_worker = request.spec.cores;
    record(share.node, grant);
    queue_.count_granted(request_id, share.workers);
    decisions.push_back({request_id, Offer{share.node, std::move(grant)}});
  }
  if (open.missing == 0) close(request_id);
  return true;
}

/// The user who holds least comes first, then the one served longest ago, then the one whose line
/// has the first claim.
void Scheduler::grant_all(Time now, Decisions& decisions) {
  const Inventory::Totals& totals = inventory_.totals();
  for (bool granted = holds_.empty();
       granted && (totals.idle_cores > 0 || queue_.wants_memory_alone());) {
    std::vector<std::tuple<double, std::uint64_t, RequestQueue::Line::value_type, UserId>> order;
    for (const auto& [user, line] : queue_.by_user()) {
      if (placement().quota_left(user).cores == 0 && !queue_.wants_memory_alone()) continue;
      const UserHoldings::Holding& holding = holdings_.of(user);
      order.emplace_back(std::max(fraction(holding.held.cores, totals.cores),
                                  fraction(holding.held.memory, totals.memory)),
                         holding.last_served, *line.begin(), user);
    }
    std::ranges::sort(order);
    const Contention contention = find_contention();
    granted = std::ranges::any_of(order, [&](const auto& entry) {
      // A grant changes the line, so nothing of it is touched after one.
      for (const auto& [has_begun, request_id] : queue_.by_user().at(std::get<3>(entry))) {
        if (try_grant(request_id, contention, now, decisions)) return true;
      }
      return false;
    });
  }
}

void Scheduler::schedule(Time now, Decisions& decisions) {
  const bool may_reclaim = policy_.reclaims && holds_.empty();
  grant_all(now, decisions);
  while (reclaimer_.advance(placement(), queue_, may_reclaim, now)) grant_all(now, decisions);
}

std::vector<Demand> Scheduler::demand() const {
  std::vector<Demand> demands;
  std::map<UserId, Resources> quotas;
  for (const auto& [request_id, open] : queue_.all()) {
    const Request& request = open.request;
    Resources& quota =
        quotas.try_emplace(request.lease.user, placement().quota_left(request.lease.user))
            .first->second;
    const auto wanted = static_cast<unsigned>(
        std::min({std::uint64_t{open.missing}, request.spec.within(quota.cores),
                  quota.memory / std::max<Bytes>(request.spec.memory, 1)}));
    // A new pilot would hardly come under a name that is asked for.
    if (!holds_.empty() || wanted < open.least() || !request.selector.only.empty() ||
        !placement().why_never(request, open.least()).empty())
      continue;
    quota = quota.less(least_resources(request.spec, wanted));
    demands.push_back({request.spec, wanted - placement().room_for(request, wanted)});
  }
  return demands;
}

void Scheduler::tell_waiting(Decisions& decisions) const {
  const Contention contention = find_contention();
  for (const auto& [request_id, open] : queue_.all())
    decisions.push_back({request_id, Waiting{why_waiting(open, contention)}});
}

std::string Scheduler::why_waiting(const OpenRequest& open, const Contention& contention) const {
  if (!holds_.empty()) return hold();
  if (std::string why = inventory_.why_none_fits(open.request.selector); !why.empty()) return why;
  if (!inventory_.nodes().empty())
    return placement().why_no_room(open, contention) + (note_.empty() ? "" : "; " + note_);
  if (!note_.empty()) return note_;
  return policy_.pilots ? "a pilot job is being submitted"
                        : "no executor has registered with the manager";
}

// Leases.

Scheduler::Parts Scheduler::parts_of(std::optional<UserId> user, const std::string& lease) const {
  Parts parts;
  for (const auto& [owner, holding] : holdings_.all()) {
    if (owner == user.value_or(owner)) parts.grants.merge(holdings_.grants_of(owner, lease));
  }
  for (const auto& [request_id, open] : queue_.all()) {
    const LeaseName& name = open.request.lease;
    if (name.id == lease && name.user == user.value_or(name.user))
      parts.requests.push_back(request_id);
  }
  return parts;
}

std::set<GrantRef> Scheduler::on_extend(UserId user, const std::string& lease, Duration time_left,
                                        Time now, const std::set<GrantId>& expected) {
  if (time_left > policy_.longest_lease) {
    fail(ErrorCode::never_fits,
         "that is {} more than the {} that this site allows a lease to have left. Extend it later, "
         "or by less",
         format_duration(time_left - policy_.longest_lease),
         format_duration(policy_.longest_lease));
  }
  if (holds_.contains(Hold::of_operator))
    fail(ErrorCode::no_capacity, "the lease cannot be extended: {}", holds_.at(Hold::of_operator));
  const Contention contention = find_contention();
  // With more users than cores, even one core is more than a share.
  const bool has_too_much = !holdings_.of(user).held.fits_in(contention.share) ||
                            holdings_.all().size() > inventory_.totals().cores;
  const Parts parts = parts_of(user, lease);
  const auto is_wanted = [&](const GrantRef& place) {
    return contention.holds_back(user, place.first, inventory_.nodes().at(place.first));
  };
  if (has_too_much && std::ranges::any_of(parts.grants, is_wanted)) {
    fail(ErrorCode::no_capacity,
         "the lease cannot be extended: others are waiting, and you hold more than your share");
  }
  std::size_t found = 0;
  for (const auto& [node, grant] : parts.grants) {
    found += expected.count(grant);
    if (inventory_.nodes().at(node).drained.empty()) continue;
    fail(ErrorCode::no_capacity,
         "the lease cannot be extended: {} is being drained. Take a new lease", node);
  }
  if (found < expected.size()) {
    fail(ErrorCode::unreachable,
         "the lease cannot be extended now: the manager is out of touch with one of its nodes. Try "
         "again");
  }
  for (const auto& [node, grant] : parts.grants) {
    Time& ends = grants_.at(node).at(grant).ends;
    ends = std::max(ends, now + time_left);
  }
  for (const RequestId request_id : parts.requests) {
    const OpenRequest& open = queue_.at(request_id);
    if (open.begun) queue_.set_deadline(request_id, std::max(open.deadline, now + time_left));
  }
  return parts.grants;
}

std::vector<LeaseSummary> Scheduler::leases(std::optional<UserId> user) const {
  std::map<std::pair<UserId, std::string>, LeaseSummary> by_name;
  const auto entry = [&](const LeaseName& name, Time ends) -> LeaseSummary& {
    LeaseSummary& summary = by_name[{name.user, name.id}];
    summary.name = name;
    summary.ends = std::max(summary.ends, ends);
    return summary;
  };
  for (const auto& [node, held] : grants_) {
    for (const auto& [id, grant] : held) {
      if (user && grant.lease.user != user) continue;
      LeaseSummary& summary = entry(grant.lease, grant.ends);
      summary.workers += grant.workers;
      summary.paused_workers += grant.paused_workers;
      summary.paused_for_share += grant.paused_for_share;
      if (grant.paused_workers > 0) summary.reason = why_paused(summary, node);
      summary.cores += static_cast<unsigned>(grant.cores.size());
      summary.memory += grant.memory();
      summary.nodes.insert(node);
    }
  }
  const Contention contention = find_contention();
  for (const auto& [request_id, open] : queue_.all()) {
    if (user && open.request.lease.user != user) continue;
    LeaseSummary& summary = entry(open.request.lease, open.deadline);
    summary.waiting_workers += open.missing;
    if (summary.paused_workers == 0) summary.reason = why_waiting(open, contention);
  }
  std::vector<LeaseSummary> result;
  result.reserve(by_name.size());
  for (auto& [name, summary] : by_name) result.push_back(std::move(summary));
  return result;
}

}  // namespace fallow::manager
