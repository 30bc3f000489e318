#include "manager/service/messages.hpp"

#include <cmath>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/rpc/image_messages.hpp"
#include "common/rpc/slurm_messages.hpp"
#include "common/rpc/yield_messages.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager {
namespace {

constexpr std::int64_t kTenYearsMs = 3653LL * 86'400'000;

std::string as_label(const std::string& text) { return printable(text.substr(0, limits::kName)); }

double amount(double value) { return std::isfinite(value) ? std::clamp(value, 0.0, 1e30) : 0; }

std::string why_nothing_from(const NodeResources& resources) {
  const node::Lendable& lendable = resources.lendable();
  if (!resources.drained.empty()) return "drained: " + resources.drained;
  if (!lendable.reason.empty()) return lendable.reason;
  if (lendable.withheld.size() == resources.cores())
    return lendable.job_cores == resources.cores()
               ? "jobs have all of its cores"
               : "jobs and the site's rules leave none of its cores";
  return lendable.lendable_memory == 0 ? "jobs and the reserve have all of its memory" : "";
}

}  // namespace

Request from_wire(const v1::LeaseRequest& request, UserId user) {
  if (request.ByteSizeLong() > 32 * kKiB)
    fail(ErrorCode::limit_exceeded, "a request may have 32 KiB. Name fewer nodes");
  if (request.is_memory() != (request.cores_per_worker() == 0))
    fail(ErrorCode::invalid_argument, "a worker has at least one core, and a memory lease none");
  return {.lease = {user, check_name(request.lease(), "a lease's id"), as_label(request.label()),
                    lower(as_label(request.account()))},
          .spec = {request.cores_per_worker(), request.memory_per_worker(), request.spread(),
                   request.most_memory_per_worker()},
          .workers = request.workers(),
          .min_workers = request.min_workers(),
          .time_limit = from_milliseconds(request.time_limit_ms()),
          .wait = from_milliseconds(request.wait_ms()),
          .refill = request.refill(),
          .avoid = {request.avoid().begin(), request.avoid().end()},
          .call_length = from_milliseconds(request.call_length_ms()),
          .selector = {.needs = CodeNeeds(rpc::from_wire(request.needs())),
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
  node.features = rpc::from_wire(registration.node().features());
  if (registration.has_lendable()) node.lendable = rpc::from_wire(registration.lendable());
  for (const v1::Grant& grant : registration.grants()) node.grants.push_back(from_wire(grant));
  return node;
}

Grant from_wire(const v1::Grant& grant) {
  return {
      GrantId{grant.id()},
      {grant.uid(), as_label(grant.lease()), as_label(grant.label()), as_label(grant.account())},
      grant.workers(),
      {grant.cores().begin(), grant.cores().end()},
      grant.memory_per_worker(),
      Clock::now() + from_milliseconds(grant.time_left_ms()),
      grant.paused_workers(),
      grant.paused_memory(),
      grant.paused_for_share(),
      grant.cores_per_worker()};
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

v1::Grant to_wire(const Grant& grant) {
  v1::Grant result;
  result.set_id(static_cast<std::uint64_t>(grant.id));
  result.set_lease(grant.lease.id);
  result.set_uid(grant.lease.user);
  result.set_label(grant.lease.label);
  result.set_account(printable(grant.lease.account));
  result.set_workers(grant.workers);
  result.mutable_cores()->Add(grant.cores.begin(), grant.cores.end());
  result.set_memory_per_worker(grant.memory_per_worker);
  result.set_time_left_ms(to_milliseconds(time_until(grant.ends)));
  return result;
}

v1::NodeOrder to_wire(const NodeOrder& order) {
  v1::NodeOrder result;
  if (const auto* survey = std::get_if<Survey>(&order.what)) {
    result.mutable_survey()->set_min_run_time_ms(to_milliseconds(survey->min_run_time));
  } else if (const auto* yield = std::get_if<Yield>(&order.what)) {
    result.mutable_yield()->set_for_uid(yield->for_user);
    *result.mutable_yield()->mutable_chosen() = rpc::to_wire(yield->chosen);
  } else {
    result.mutable_yield_over();
  }
  return result;
}

v1::ListNodesReply::Node to_wire(const NodeResources& resources, const std::string& hold) {
  v1::ListNodesReply::Node node;
  node.set_reason(printable(hold.empty() ? why_nothing_from(resources) : hold));
  node.set_cores(resources.cores());
  node.set_idle_cores(resources.lends() && hold.empty() ? resources.idle_cores() : 0);
  node.set_leased_cores(resources.leased_cores());
  node.set_memory(resources.memory());
  node.set_idle_memory(resources.lends() && hold.empty() ? resources.idle_memory() : 0);
  node.set_numa_nodes(resources.domain_count());
  node.set_drained(resources.drained);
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
  lease.set_paused_workers(summary.paused_workers);
  lease.set_paused_for_share(summary.paused_for_share);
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
