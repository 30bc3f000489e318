#include "manager/service/messages.hpp"

#include <cmath>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/rpc/image_messages.hpp"
#include "common/rpc/slurm_messages.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager {
namespace {

constexpr std::int64_t kTenYearsMs = 3653LL * 86'400'000;

std::string as_label(const std::string& text) { return printable(text.substr(0, limits::kName)); }

double amount(double value) { return std::isfinite(value) ? std::clamp(value, 0.0, 1e30) : 0; }

std::string why_nothing_from(const Stock& stock) {
  const node::Supply& supply = stock.supply();
  if (!stock.drained.empty()) return "drained: " + stock.drained;
  if (!supply.reason.empty()) return supply.reason;
  if (supply.withheld.size() == stock.cores())
    return supply.job_cores == stock.cores() ? "jobs have all of its cores"
                                             : "jobs and the reserve have all of its cores";
  return supply.lendable_memory == 0 ? "jobs and the reserve have all of its memory" : "";
}

}  // namespace

Request from_wire(const v1::LeaseRequest& request, UserId user) {
  if (request.ByteSizeLong() > 32 * kKiB)
    fail(ErrorCode::limit_exceeded, "a request may have 32 KiB. Name fewer nodes");
  if (request.is_memory() != (request.cores_per_worker() == 0))
    fail(ErrorCode::invalid_argument, "a worker has at least one core, and a memory lease none");
  return {.lease = {user, check_name(request.lease(), "a lease's id"), as_label(request.label()),
                    lower(as_label(request.account()))},
          .shape = {request.cores_per_worker(), request.memory_per_worker(), request.spread(),
                    request.most_memory_per_worker()},
          .workers = request.workers(),
          .min_workers = request.min_workers(),
          .time_limit = from_milliseconds(request.time_limit_ms()),
          .wait = from_milliseconds(request.wait_ms()),
          .refill = request.refill(),
          .avoid = {request.avoid().begin(), request.avoid().end()},
          .call_length = from_milliseconds(request.call_length_ms()),
          .reach = {.needs = CodeNeeds(rpc::from_wire(request.needs())),
                    .only = {request.nodes().begin(), request.nodes().end()},
                    .except = {request.exclude().begin(), request.exclude().end()}}};
}

Registration from_wire(const v1::NodeReport::Registration& registration) {
  Registration node{
      .name = check_name(registration.node().name(), "a node's name"),
      .core_domains = {registration.core_domains().begin(), registration.core_domains().end()},
      .memory = registration.memory(),
      .is_returning = registration.is_returning(),
      .drained = as_label(registration.drained()),
      .near_domains = {registration.near_domains().begin(), registration.near_domains().end()}};
  node.lends_memory = registration.lends_memory();
  node.features = rpc::from_wire(registration.node().features());
  if (registration.has_supply()) node.supply = rpc::from_wire(registration.supply());
  for (const v1::Holding& holding : registration.holdings()) {
    node.holdings.push_back({GrantId{holding.id()},
                             {holding.uid(), as_label(holding.lease()), as_label(holding.label()),
                              as_label(holding.account())},
                             holding.workers(),
                             {holding.cores().begin(), holding.cores().end()},
                             holding.memory_per_worker(),
                             Clock::now() + from_milliseconds(holding.time_left_ms())});
  }
  return node;
}

UsageRecord from_wire(const v1::GrantUsage& usage, const std::string& node) {
  const v1::Consumption& used = usage.used();
  return {.node = node,
          .grant = usage.grant(),
          .lease = as_label(usage.lease()),
          .user = usage.uid(),
          .label = as_label(usage.label()),
          .code_digest = as_label(usage.code_digest()),
          .cores = usage.cores(),
          .started_ms = std::clamp<std::int64_t>(usage.started_unix_ms(), 0, 100 * kTenYearsMs),
          .elapsed_ms =
              static_cast<std::int64_t>(std::min<std::uint64_t>(usage.elapsed_ms(), kTenYearsMs)),
          .used = {amount(used.held()), amount(used.in_functions()), amount(used.polling()),
                   amount(used.memory()),
                   static_cast<std::int64_t>(std::min<std::uint64_t>(used.calls(), 1ULL << 52))},
          .is_final = usage.is_final(),
          .account = as_label(usage.account())};
}

v1::Holding to_wire(const Holding& holding) {
  v1::Holding result;
  result.set_id(static_cast<std::uint64_t>(holding.id));
  result.set_lease(holding.lease.id);
  result.set_uid(holding.lease.user);
  result.set_label(holding.lease.label);
  result.set_account(printable(holding.lease.account));
  result.set_workers(holding.workers);
  result.mutable_cores()->Add(holding.cores.begin(), holding.cores.end());
  result.set_memory_per_worker(holding.memory_per_worker);
  result.set_time_left_ms(to_milliseconds(time_until(holding.ends)));
  return result;
}

v1::ListNodesReply::Node to_wire(const Stock& stock, const std::string& hold) {
  v1::ListNodesReply::Node node;
  node.set_reason(printable(hold.empty() ? why_nothing_from(stock) : hold));
  node.set_cores(stock.cores());
  node.set_idle_cores(stock.lends() && hold.empty() ? stock.idle_cores() : 0);
  node.set_leased_cores(stock.leased_cores());
  node.set_memory(stock.memory());
  node.set_idle_memory(stock.lends() && hold.empty() ? stock.idle_memory() : 0);
  node.set_numa_nodes(stock.domain_count());
  node.set_drained(stock.drained);
  return node;
}

v1::ListLeasesReply::Lease to_wire(const LeaseSummary& summary) {
  v1::ListLeasesReply::Lease lease;
  lease.set_id(summary.name.id);
  lease.set_uid(summary.name.user);
  lease.set_label(summary.name.label);
  lease.set_account(printable(summary.name.account));
  lease.set_workers(summary.workers);
  lease.set_waiting_workers(summary.waiting_workers);
  lease.set_cores(summary.cores);
  lease.set_memory(summary.memory);
  for (const std::string& node : summary.nodes) lease.add_nodes(node);
  lease.set_time_left_ms(to_milliseconds(time_until(summary.ends)));
  lease.set_reason(printable(summary.reason));
  return lease;
}

v1::GetUsageReply::Row to_wire(const UsageRow& row) {
  v1::GetUsageReply::Row result;
  result.set_uid(row.user);
  result.set_lease(row.lease);
  result.set_label(row.label);
  result.set_account(row.account);
  result.set_leases(static_cast<std::uint64_t>(row.leases));
  v1::Consumption& used = *result.mutable_used();
  used.set_held(row.used.held);
  used.set_in_functions(row.used.in_functions);
  used.set_polling(row.used.polling);
  used.set_memory(row.used.memory);
  used.set_calls(static_cast<std::uint64_t>(row.used.calls));
  return result;
}

}  // namespace fallow::manager
