#include "manager/scheduler/scheduler.hpp"

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager {
namespace {

/// Longer than an executor waits between tries to reconnect.
constexpr Duration kNodesReturnWithin = 10s;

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
  for (const Grant& grant_record : node.grants) {
    if (grant_record.workers == 0 ||
        grant_record.workers >
            (grant_record.cores.empty() ? limits::kParts : grant_record.cores.size()) ||
        grant_record.cores.size() > resources.cores() ||
        grant_record.memory_per_worker > node.memory || !seen.insert(grant_record.id).second) {
      fail(ErrorCode::protocol, "the node reports a grant that cannot be");
    }
    resources.take(grant_record.cores, grant_record.memory());
  }
  if (node.lendable) resources.set_lendable(*node.lendable);
  on_node_lost(node.name);
  inventory_.add(node.name, std::move(resources), node.features);
  for (const Grant& grant_record : node.grants) record(node.name, grant_record);
  if (!std::exchange(has_had_a_node_, true) && node.is_returning)
    unsure_until_ = now + kNodesReturnWithin;
  return on_tick(now);
}

void Scheduler::on_node_lost(const std::string& node) {
  inventory_.remove(node);
  if (const auto lost = grants_.extract(node)) {
    for (const auto& [id, grant_record] : lost.mapped()) {
      accounts_.remove(grant_record.lease.user, grant_record.lease.id, {node, id},
                       grant_record.load());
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

void Scheduler::record(const std::string& node, const Grant& grant_record) {
  grants_[node][grant_record.id] = grant_record;
  accounts_.add(grant_record.lease.user, grant_record.lease.id, {node, grant_record.id},
                grant_record.load());
}

Decisions Scheduler::on_grant_ended(const std::string& node, GrantId grant, Time now) {
  const auto held = grants_.find(node);
  if (held == grants_.end()) return {};
  const auto ended = held->second.extract(grant);
  if (!ended) return {};
  const Grant& grant_record = ended.mapped();
  inventory_.change(node, [&](NodeResources& resources) {
    resources.give_back(grant_record.cores, grant_record.memory());
  });
  accounts_.remove(grant_record.lease.user, grant_record.lease.id, {node, grant},
                   grant_record.load());
  return on_tick(now);
}

Decisions Scheduler::on_grant_shrunk(const std::string& node, GrantId grant,
                                     const std::vector<unsigned>& cores, Time now) {
  const auto held = grants_.find(node);
  if (held == grants_.end() || !held->second.contains(grant)) return {};
  Grant& grant_record = held->second.at(grant);
  const auto gone = std::ranges::search(grant_record.cores, cores);
  if (gone.size() * grant_record.workers != grant_record.cores.size())
    fail(ErrorCode::protocol, "the node reports a worker that the grant does not have");
  if (grant_record.workers == 1) return on_grant_ended(node, grant, now);
  grant_record.cores.erase(gone.begin(), gone.end());
  --grant_record.workers;
  inventory_.change(node, [&](NodeResources& resources) {
    resources.give_back(cores, grant_record.memory_per_worker);
  });
  accounts_.reduce(grant_record.lease.user, {cores.size(), grant_record.memory_per_worker});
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

Decisions Scheduler::on_policy(Policy policy, Time now) {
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
  std::string why = !request.refill && now >= unsure_until_ ? why_never(request, least) : "";
  if (why.empty() && (request.spec.cores > limits::kCoresPerNode ||
                      request.spec.memory > limits::kMemoryPerNode)) {
    why = "no node is that large";
  }
  const Resources& quota = policy_.quotas.of(request.lease.user);
  if (why.empty() && !least_load(request.spec, least).fits_in(quota))
    why = "your quota is " + describe(quota) + ". " + ask_for_less(request.spec, least);
  if (why.empty()) return {};
  return make_error(ErrorCode::never_fits, "{} can never fit: {}", describe(request.spec, least),
                    why);
}

Decisions Scheduler::on_request(RequestId request_id, const Request& request, Time now) {
  if (auto refusal = why_refused(request, now)) return {{request_id, Refused{*refusal}}};
  Open& open = open_[request_id];
  open.request = request;
  open.missing = request.workers;
  if (request.time_limit == 0s || request.time_limit > policy_.longest_lease) {
    open.request.time_limit = policy_.longest_lease;
  }
  accounts_.open_request(request.lease.user);
  if (request.spec.is_memory()) ++open_for_memory_;
  lines_[request.lease.user].emplace(false, request_id);
  by_selector_[request.selector][request.lease.user].insert(request_id);
  set_deadline(request_id, now + request.wait);

  Decisions decisions;
  if (request.min_workers == 0) begin(request_id, now, decisions);
  grant_all(now, decisions);
  if (open_.contains(request_id))
    decisions.push_back({request_id, Waiting{why_waiting(open, find_contention())}});
  return decisions;
}

void Scheduler::close(RequestId request_id) {
  const auto closed = open_.extract(request_id);
  if (!closed) return;
  const Open& open = closed.mapped();
  const UserId user = open.request.lease.user;
  deadlines_.erase({open.deadline, request_id});
  accounts_.close_request(user);
  if (open.request.spec.is_memory()) --open_for_memory_;
  lines_.at(user).erase({open.begun, request_id});
  if (lines_.at(user).empty()) lines_.erase(user);
  const auto alike = by_selector_.find(open.request.selector);
  alike->second.at(user).erase(request_id);
  if (alike->second.at(user).empty()) alike->second.erase(user);
  if (alike->second.empty()) by_selector_.erase(alike);
}

Decisions Scheduler::on_withdraw(RequestId request_id, Time now) {
  if (!open_.contains(request_id)) return {};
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
  for (const auto& [deadline, request_id] : deadlines_) {
    if (deadline > now) break;
    const Open& open = open_.at(request_id);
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
  grant_all(now, decisions);
  return decisions;
}

std::optional<Time> Scheduler::next_deadline() const {
  if (deadlines_.empty()) return {};
  return deadlines_.begin()->first;
}

void Scheduler::set_deadline(RequestId request_id, Time deadline) {
  deadlines_.erase({std::exchange(open_.at(request_id).deadline, deadline), request_id});
  deadlines_.insert({deadline, request_id});
}

void Scheduler::begin(RequestId request_id, Time now, Decisions& decisions) {
  Open& open = open_.at(request_id);
  if (std::exchange(open.begun, true)) return;
  Line& line = lines_.at(open.request.lease.user);
  line.erase({false, request_id});
  line.emplace(true, request_id);
  set_deadline(request_id, now + open.request.time_limit);
  decisions.push_back({request_id, Begun{open.request.time_limit}});
}

// Leases.

Scheduler::Parts Scheduler::parts_of(std::optional<UserId> user, const std::string& lease) const {
  Parts parts;
  for (const auto& [owner, account] : accounts_.all()) {
    if (owner == user.value_or(owner)) parts.grants.merge(accounts_.places_of(owner, lease));
  }
  for (const auto& [request_id, open] : open_) {
    const LeaseName& name = open.request.lease;
    if (name.id == lease && name.user == user.value_or(name.user))
      parts.requests.push_back(request_id);
  }
  return parts;
}

std::set<Place> Scheduler::on_extend(UserId user, const std::string& lease, Duration time_left,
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
  const bool has_too_much = !accounts_.of(user).held.fits_in(contention.share) ||
                            accounts_.all().size() > inventory_.totals().cores;
  const Parts parts = parts_of(user, lease);
  const auto is_wanted = [&](const Place& place) {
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
    const Open& open = open_.at(request_id);
    if (open.begun) set_deadline(request_id, std::max(open.deadline, now + time_left));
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
    for (const auto& [id, grant_record] : held) {
      if (user && grant_record.lease.user != user) continue;
      LeaseSummary& summary = entry(grant_record.lease, grant_record.ends);
      summary.workers += grant_record.workers;
      summary.cores += static_cast<unsigned>(grant_record.cores.size());
      summary.memory += grant_record.memory();
      summary.nodes.insert(node);
    }
  }
  const Contention contention = find_contention();
  for (const auto& [request_id, open] : open_) {
    if (user && open.request.lease.user != user) continue;
    LeaseSummary& summary = entry(open.request.lease, open.deadline);
    summary.waiting_workers += open.missing;
    summary.reason = why_waiting(open, contention);
  }
  std::vector<LeaseSummary> result;
  result.reserve(by_name.size());
  for (auto& [name, summary] : by_name) result.push_back(std::move(summary));
  return result;
}

}  // namespace fallow::manager
