#include "manager/ledger/ledger.hpp"

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager {
namespace {

unsigned count_workers(const std::vector<Inventory::Share>& shares) {
  unsigned total = 0;
  for (const Inventory::Share& share : shares) total += share.workers;
  return total;
}

}  // namespace

Decisions Ledger::on_register(const Registration& node, Time now) {
  if (node.core_domains.empty() || node.core_domains.size() > limits::kCoresPerNode ||
      node.memory == 0 || node.memory > limits::kMemoryPerNode) {
    fail(ErrorCode::invalid_argument, "a node must lend 1 to {} cores, and memory up to {}",
         limits::kCoresPerNode, format_bytes(limits::kMemoryPerNode));
  }
  Stock stock(node.core_domains, node.memory);
  std::map<GrantId, Holding> held;
  for (const Holding& holding : node.holdings) {
    if (holding.workers > holding.cores.size() || holding.memory_per_worker > node.memory ||
        !held.emplace(holding.id, holding).second) {
      fail(ErrorCode::protocol, "the node reports a grant that cannot be");
    }
    stock.take(holding.cores, holding.memory());
  }
  on_node_lost(node.name);
  inventory_.add(node.name, std::move(stock));
  holdings_[node.name] = std::move(held);
  return grant_waiting(now);
}

void Ledger::on_node_lost(const std::string& node) {
  inventory_.remove(node);
  holdings_.erase(node);
}

Decisions Ledger::on_grant_ended(const std::string& node, GrantId grant, Time now) {
  const auto held = holdings_.find(node);
  if (held == holdings_.end()) return {};
  const auto ended = held->second.extract(grant);
  if (!ended) return {};
  inventory_.change(
      node, [&](Stock& stock) { stock.give_back(ended.mapped().cores, ended.mapped().memory()); });
  return grant_waiting(now);
}

std::optional<Error> Ledger::vet(const Request& request) const {
  if (request.workers < 1 || request.workers > limits::kWorkers ||
      request.min_workers > request.workers || request.shape.cores < 1) {
    return make_error(
        ErrorCode::invalid_argument,
        "a lease has 1 to {} workers, no fewer than min_workers, of at least one core",
        limits::kWorkers);
  }
  if (request.time_limit > longest_lease_ && !request.refill) {
    return make_error(ErrorCode::never_fits,
                      "a time limit of {} is past this site's {}. Ask for less",
                      format_duration(request.time_limit), format_duration(longest_lease_));
  }
  const unsigned least = std::max(request.min_workers, 1U);
  // With no node yet there is nothing to judge by.
  const bool can_judge = !inventory_.stocks().empty() && !request.refill;
  std::string why = can_judge ? inventory_.why_never(request.shape, least) : "";
  if (why.empty() && request.shape.cores > limits::kCoresPerNode) why = "no node is that large";
  if (why.empty()) return {};
  return make_error(ErrorCode::never_fits, "{} can never fit: {}", describe(request.shape, least),
                    why);
}

Decisions Ledger::on_request(Ticket ticket, const Request& request, Time now) {
  if (auto refusal = vet(request)) return {{ticket, Refused{*refusal}}};
  Open& open = open_[ticket];
  open.request = request;
  open.missing = request.workers;
  if (request.time_limit == 0s || request.time_limit > longest_lease_) {
    open.request.time_limit = longest_lease_;
  }
  set_deadline(ticket, now + request.wait);

  Decisions decisions;
  try_grant(ticket, now, decisions);
  if (open_.contains(ticket)) decisions.push_back({ticket, Waiting{why_waiting(open)}});
  return decisions;
}

void Ledger::on_withdraw(Ticket ticket) {
  if (const auto open = open_.extract(ticket)) deadlines_.erase({open.mapped().deadline, ticket});
}

Decisions Ledger::on_tick(Time now) {
  Decisions decisions;
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const Ticket ticket = deadlines_.begin()->second;
    const Open& open = open_.at(ticket);
    const Error error = open.begun
                            ? Error(ErrorCode::lease_ended, "the lease reached its time limit")
                            : make_error(ErrorCode::no_capacity,
                                         "no lease after {}: {}. Wait longer, or ask for less",
                                         format_duration(open.request.wait), why_waiting(open));
    decisions.push_back({ticket, Refused{error}});
    on_withdraw(ticket);
  }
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

void Ledger::try_grant(Ticket ticket, Time now, Decisions& decisions) {
  Open& open = open_.at(ticket);
  const Request& request = open.request;
  const unsigned least = open.begun ? 1 : request.min_workers;
  if (inventory_.totals().idle_cores < std::uint64_t{least} * request.shape.cores) return;
  const auto shares = inventory_.find_room(request.shape, open.missing);
  if (count_workers(shares) < least) return;

  if (!std::exchange(open.begun, true)) {
    set_deadline(ticket, now + request.time_limit);
    decisions.push_back({ticket, Begun{request.time_limit}});
  }
  for (const Inventory::Share& share : shares) {
    Holding holding{GrantId{next_grant_++}, request.lease, share.workers, {}, 0, open.deadline};
    inventory_.change(share.node, [&](Stock& stock) {
      holding.cores = stock.take(request.shape, share.workers);
      holding.memory_per_worker = stock.memory_for(request.shape);
    });
    holdings_[share.node][holding.id] = holding;
    open.missing -= share.workers;
    decisions.push_back({ticket, Offer{share.node, std::move(holding)}});
  }
  if (open.missing == 0) on_withdraw(ticket);
}

/// Oldest first, and leases that cannot start before leases that would grow. A request that does
/// not fit holds nobody up: idle cores do not keep.
Decisions Ledger::grant_waiting(Time now) {
  Decisions decisions = on_tick(now);
  for (const bool begun : {false, true}) {
    for (auto next = open_.begin(); next != open_.end() && inventory_.totals().idle_cores > 0;) {
      const auto& [ticket, open] = *next++;
      if (open.begun == begun) try_grant(ticket, now, decisions);
    }
  }
  return decisions;
}

std::string Ledger::why_waiting(const Open& open) const {
  if (inventory_.stocks().empty()) return "no executor has registered with the manager";
  const unsigned wanted = open.begun ? open.missing : open.request.min_workers;
  const Inventory::Totals& totals = inventory_.totals();
  return fmt::format("it needs {}, and there is room for {} ({} of {} and {} of {} are idle)",
                     describe(open.request.shape, wanted),
                     count_workers(inventory_.find_room(open.request.shape, wanted)),
                     totals.idle_cores, counted(totals.cores, "core"),
                     format_bytes(totals.idle_memory), format_bytes(totals.memory));
}

std::vector<LeaseSummary> Ledger::leases() const {
  std::map<std::pair<std::string, std::string>, LeaseSummary> by_name;
  const auto entry = [&](const LeaseName& name, Time ends) -> LeaseSummary& {
    LeaseSummary& summary = by_name[{name.user, name.id}];
    summary.name = name;
    summary.ends = std::max(summary.ends, ends);
    return summary;
  };
  for (const auto& [node, held] : holdings_) {
    for (const auto& [id, holding] : held) {
      LeaseSummary& summary = entry(holding.lease, holding.ends);
      summary.workers += holding.workers;
      summary.cores += static_cast<unsigned>(holding.cores.size());
      summary.memory += holding.memory();
      summary.nodes.insert(node);
    }
  }
  for (const auto& [ticket, open] : open_) {
    LeaseSummary& summary = entry(open.request.lease, open.deadline);
    summary.waiting_workers += open.missing;
    summary.reason = why_waiting(open);
  }
  std::vector<LeaseSummary> result;
  result.reserve(by_name.size());
  for (auto& [name, summary] : by_name) result.push_back(std::move(summary));
  return result;
}

}  // namespace fallow::manager
