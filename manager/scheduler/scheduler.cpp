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

Decisions Ledger::on_register(const Registration& node, Time now) {
  if (node.core_domains.empty() || node.core_domains.size() > limits::kCoresPerNode ||
      node.memory == 0 || node.memory > limits::kMemoryPerNode) {
    fail(ErrorCode::invalid_argument, "a node must lend 1 to {} cores, and memory up to {}",
         limits::kCoresPerNode, format_bytes(limits::kMemoryPerNode));
  }
  Stock stock(node.core_domains, node.memory, node.near_domains);
  stock.standing = node.standing;
  stock.drained = node.drained;
  stock.lends_memory = node.lends_memory;
  std::set<GrantId> seen;
  for (const Holding& holding : node.holdings) {
    if (holding.workers == 0 ||
        holding.workers > (holding.cores.empty() ? limits::kParts : holding.cores.size()) ||
        holding.cores.size() > stock.cores() || holding.memory_per_worker > node.memory ||
        !seen.insert(holding.id).second) {
      fail(ErrorCode::protocol, "the node reports a grant that cannot be");
    }
    stock.take(holding.cores, holding.memory());
  }
  if (node.supply) stock.set_supply(*node.supply);
  on_node_lost(node.name);
  inventory_.add(node.name, std::move(stock), node.features);
  for (const Holding& holding : node.holdings) record(node.name, holding);
  if (!std::exchange(has_had_a_node_, true) && node.is_returning)
    unsure_until_ = now + kNodesReturnWithin;
  return on_tick(now);
}

void Ledger::on_node_lost(const std::string& node) {
  inventory_.remove(node);
  if (const auto lost = holdings_.extract(node)) {
    for (const auto& [id, holding] : lost.mapped()) {
      accounts_.remove(holding.lease.user, holding.lease.id, {node, id}, holding.load());
    }
  }
}

Decisions Ledger::on_features(const std::string& node, const image::Features& features, Time now) {
  Stock stock = inventory_.stocks().at(node);
  inventory_.remove(node);
  inventory_.add(node, std::move(stock), features);
  return on_tick(now);
}

Decisions Ledger::on_drain(const std::string& node, const std::string& reason, Time now) {
  inventory_.change(node, [&](Stock& stock) { stock.drained = reason; });
  return on_tick(now);
}

void Ledger::record(const std::string& node, const Holding& holding) {
  holdings_[node][holding.id] = holding;
  accounts_.add(holding.lease.user, holding.lease.id, {node, holding.id}, holding.load());
}

Decisions Ledger::on_grant_ended(const std::string& node, GrantId grant, Time now) {
  const auto held = holdings_.find(node);
  if (held == holdings_.end()) return {};
  const auto ended = held->second.extract(grant);
  if (!ended) return {};
  const Holding& holding = ended.mapped();
  inventory_.change(node, [&](Stock& stock) { stock.give_back(holding.cores, holding.memory()); });
  accounts_.remove(holding.lease.user, holding.lease.id, {node, grant}, holding.load());
  return on_tick(now);
}

Decisions Ledger::on_grant_shrunk(const std::string& node, GrantId grant,
                                  const std::vector<unsigned>& cores, Time now) {
  const auto held = holdings_.find(node);
  if (held == holdings_.end() || !held->second.contains(grant)) return {};
  Holding& holding = held->second.at(grant);
  const auto gone = std::ranges::search(holding.cores, cores);
  if (gone.size() * holding.workers != holding.cores.size())
    fail(ErrorCode::protocol, "the node reports a worker that the grant does not have");
  if (holding.workers == 1) return on_grant_ended(node, grant, now);
  holding.cores.erase(gone.begin(), gone.end());
  --holding.workers;
  inventory_.change(node, [&](Stock& stock) { stock.give_back(cores, holding.memory_per_worker); });
  accounts_.reduce(holding.lease.user, {cores.size(), holding.memory_per_worker});
  return on_tick(now);
}

Decisions Ledger::on_supply(const std::string& node, const node::Supply& supply, Time now) {
  inventory_.change(node, [&](Stock& stock) { stock.set_supply(supply); });
  return on_tick(now);
}

void Ledger::on_standing(const std::string& node, const Standing& standing) {
  inventory_.change(node, [&](Stock& stock) { stock.standing = standing; });
}

// The whole cluster.

Decisions Ledger::on_hold(Hold hold, const std::string& reason, Time now) {
  const std::string before = this->hold();
  holds_.erase(hold);
  if (!reason.empty()) holds_[hold] = reason;
  Decisions decisions = on_tick(now);
  if (this->hold() != before) tell_waiting(decisions);
  return decisions;
}

Decisions Ledger::on_policy(Policy policy, Time now) {
  policy_ = std::move(policy);
  Decisions decisions = on_tick(now);
  tell_waiting(decisions);
  return decisions;
}

Decisions Ledger::on_note(const std::string& note) {
  Decisions decisions;
  if (std::exchange(note_, note) != note) tell_waiting(decisions);
  return decisions;
}

// Requests.

std::optional<Error> Ledger::vet(const Request& request, Time now) const {
  if (request.workers < 1 || request.workers > limits::kWorkers ||
      request.min_workers > request.workers ||
      (request.shape.is_memory() &&
       (request.shape.memory < limits::kLeastMemory || request.workers > limits::kParts))) {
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
  if (why.empty() && (request.shape.cores > limits::kCoresPerNode ||
                      request.shape.memory > limits::kMemoryPerNode)) {
    why = "no node is that large";
  }
  const Load& quota = policy_.quotas.of(request.lease.user);
  if (why.empty() && !least_load(request.shape, least).fits_in(quota))
    why = "your quota is " + describe(quota) + ". Ask for less";
  if (why.empty()) return {};
  if (least > 1 && !request.shape.is_memory() && why.ends_with("Ask for less"))
    why += ", or set min_workers";
  return make_error(ErrorCode::never_fits, "{} can never fit: {}", describe(request.shape, least),
                    why);
}

Decisions Ledger::on_request(Ticket ticket, const Request& request, Time now) {
  if (auto refusal = vet(request, now)) return {{ticket, Refused{*refusal}}};
  Open& open = open_[ticket];
  open.request = request;
  open.missing = request.workers;
  if (request.time_limit == 0s || request.time_limit > policy_.longest_lease) {
    open.request.time_limit = policy_.longest_lease;
  }
  accounts_.open_request(request.lease.user);
  if (request.shape.is_memory()) ++open_for_memory_;
  lines_[request.lease.user].emplace(false, ticket);
  by_reach_[request.reach][request.lease.user].insert(ticket);
  set_deadline(ticket, now + request.wait);

  Decisions decisions;
  if (request.min_workers == 0) begin(ticket, now, decisions);
  grant_all(now, decisions);
  if (open_.contains(ticket))
    decisions.push_back({ticket, Waiting{why_waiting(open, find_contention())}});
  return decisions;
}

void Ledger::close(Ticket ticket) {
  const auto closed = open_.extract(ticket);
  if (!closed) return;
  const Open& open = closed.mapped();
  const UserId user = open.request.lease.user;
  deadlines_.erase({open.deadline, ticket});
  accounts_.close_request(user);
  if (open.request.shape.is_memory()) --open_for_memory_;
  lines_.at(user).erase({open.begun, ticket});
  if (lines_.at(user).empty()) lines_.erase(user);
  const auto alike = by_reach_.find(open.request.reach);
  alike->second.at(user).erase(ticket);
  if (alike->second.at(user).empty()) alike->second.erase(user);
  if (alike->second.empty()) by_reach_.erase(alike);
}

Decisions Ledger::on_withdraw(Ticket ticket, Time now) {
  if (!open_.contains(ticket)) return {};
  close(ticket);
  return on_tick(now);  // It may have been holding others back.
}

Decisions Ledger::on_refuse(const std::vector<Ticket>& tickets, const Error& why, Time now) {
  for (const Ticket ticket : tickets) close(ticket);
  Decisions decisions = on_tick(now);
  for (const Ticket ticket : tickets) decisions.push_back({ticket, Refused{why}});
  return decisions;
}

Decisions Ledger::on_tick(Time now) {
  Decisions decisions;
  std::optional<Contention> contention;
  for (const auto& [deadline, ticket] : deadlines_) {
    if (deadline > now) break;
    const Open& open = open_.at(ticket);
    if (!contention) contention = find_contention();
    const bool may_less_fit = holds_.empty() && inventory_.totals().idle_cores > 0;
    const Error error =
        open.begun ? Error(ErrorCode::lease_ended, "the lease reached its time limit")
                   : make_error(ErrorCode::no_capacity, "no lease after {}: {}. Wait longer, or {}",
                                format_duration(open.request.wait), why_waiting(open, *contention),
                                may_less_fit ? "ask for less" : "see `fallow nodes`");
    decisions.push_back({ticket, Refused{error}});
  }
  // Only now: the contention points into the requests.
  for (const Decision& refusal : decisions) close(refusal.ticket);
  grant_all(now, decisions);
  return decisions;
}

std::optional<Time> Ledger::next_deadline() const {
  if (deadlines_.empty()) return {};
  return deadlines_.begin()->first;
}

void Ledger::set_deadline(Ticket ticket, Time deadline) {
  deadlines_.erase({std::exchange(open_.at(ticket).deadline, deadline), ticket});
  deadlines_.insert({deadline, ticket});
}

void Ledger::begin(Ticket ticket, Time now, Decisions& decisions) {
  Open& open = open_.at(ticket);
  if (std::exchange(open.begun, true)) return;
  Line& line = lines_.at(open.request.lease.user);
  line.erase({false, ticket});
  line.emplace(true, ticket);
  set_deadline(ticket, now + open.request.time_limit);
  decisions.push_back({ticket, Begun{open.request.time_limit}});
}

// Leases.

Ledger::Parts Ledger::parts_of(std::optional<UserId> user, const std::string& lease) const {
  Parts parts;
  for (const auto& [owner, account] : accounts_.all()) {
    if (owner == user.value_or(owner)) parts.grants.merge(accounts_.places_of(owner, lease));
  }
  for (const auto& [ticket, open] : open_) {
    const LeaseName& name = open.request.lease;
    if (name.id == lease && name.user == user.value_or(name.user)) parts.requests.push_back(ticket);
  }
  return parts;
}

std::set<Place> Ledger::on_extend(UserId user, const std::string& lease, Duration time_left,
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
    return contention.holds_back(user, place.first, inventory_.stocks().at(place.first));
  };
  if (has_too_much && std::ranges::any_of(parts.grants, is_wanted)) {
    fail(ErrorCode::no_capacity,
         "the lease cannot be extended: others are waiting, and you hold more than your share");
  }
  std::size_t found = 0;
  for (const auto& [node, grant] : parts.grants) {
    found += expected.count(grant);
    if (inventory_.stocks().at(node).drained.empty()) continue;
    fail(ErrorCode::no_capacity,
         "the lease cannot be extended: {} is being drained. Take a new lease", node);
  }
  if (found < expected.size()) {
    fail(ErrorCode::unreachable,
         "the lease cannot be extended now: the manager is out of touch with one of its nodes. Try "
         "again");
  }
  for (const auto& [node, grant] : parts.grants) {
    Time& ends = holdings_.at(node).at(grant).ends;
    ends = std::max(ends, now + time_left);
  }
  for (const Ticket ticket : parts.requests) {
    const Open& open = open_.at(ticket);
    if (open.begun) set_deadline(ticket, std::max(open.deadline, now + time_left));
  }
  return parts.grants;
}

std::vector<LeaseSummary> Ledger::leases(std::optional<UserId> user) const {
  std::map<std::pair<UserId, std::string>, LeaseSummary> by_name;
  const auto entry = [&](const LeaseName& name, Time ends) -> LeaseSummary& {
    LeaseSummary& summary = by_name[{name.user, name.id}];
    summary.name = name;
    summary.ends = std::max(summary.ends, ends);
    return summary;
  };
  for (const auto& [node, held] : holdings_) {
    for (const auto& [id, holding] : held) {
      if (user && holding.lease.user != user) continue;
      LeaseSummary& summary = entry(holding.lease, holding.ends);
      summary.workers += holding.workers;
      summary.cores += static_cast<unsigned>(holding.cores.size());
      summary.memory += holding.memory();
      summary.nodes.insert(node);
    }
  }
  const Contention contention = find_contention();
  for (const auto& [ticket, open] : open_) {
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
