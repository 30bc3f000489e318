#include "common/rpc/slurm_messages.hpp"

#include "common/base/text.hpp"

namespace fallow::rpc {

v1::JobShare to_wire(const node::JobShare& share) {
  v1::JobShare result;
  result.set_job(share.job);
  result.set_uid(share.user);
  result.set_phase(static_cast<v1::JobShare::Phase>(share.phase));
  result.mutable_cores()->Add(share.cores.begin(), share.cores.end());
  result.set_memory(share.memory);
  result.set_closes(printable(share.closes));
  return result;
}

v1::NodeView to_wire(const node::NodeView& view) {
  v1::NodeView result;
  result.set_covers(view.covers);
  result.set_closed(printable(view.closed));
  if (view.needs_plugin) {
    result.set_closed_with_plugin(result.closed());
    result.set_closed("slurm.conf has no Prolog, and this executor is too old for the plugin");
  }
  result.set_cores(view.cores);
  result.set_threads(view.threads);
  result.mutable_system_cores()->Add(view.system_cores.begin(), view.system_cores.end());
  result.set_memory(view.memory);
  result.set_reserve_cores(view.reserve_cores);
  result.set_only_when_idle(view.only_when_idle);
  result.set_only_idle_domains(view.only_idle_domains);
  result.set_one_user(view.one_user);
  for (const node::JobShare& share : view.jobs) *result.add_jobs() = to_wire(share);
  return result;
}

v1::Lendable to_wire(const node::Lendable& lendable) {
  v1::Lendable result;
  result.set_cores(lendable.cores);
  result.set_memory(lendable.memory);
  result.mutable_withheld()->Add(lendable.withheld.begin(), lendable.withheld.end());
  result.set_lendable_memory(lendable.lendable_memory);
  result.set_reason(lendable.reason);
  result.set_one_user(lendable.one_user);
  if (lendable.owner) result.set_uid(*lendable.owner);
  result.set_job_cores(lendable.job_cores);
  result.set_job_memory(lendable.job_memory);
  result.set_cpus(lendable.cpus);
  result.set_needs_operator(lendable.needs_operator);
  result.set_job_protection(lendable.job_protection);
  return result;
}

node::JobShare from_wire(const v1::JobShare& share) {
  return {.job = share.job(),
          .user = share.uid(),
          .phase = static_cast<node::JobShare::Phase>(share.phase()),
          .cores = {share.cores().begin(), share.cores().end()},
          .memory = share.memory(),
          .closes = share.closes()};
}

node::NodeView from_wire(const v1::NodeView& view) {
  node::NodeView result{.covers = view.covers(),
                        .closed = view.closed(),
                        .cores = view.cores(),
                        .system_cores = {view.system_cores().begin(), view.system_cores().end()},
                        .memory = view.memory(),
                        .reserve_cores = view.reserve_cores(),
                        .only_when_idle = view.only_when_idle(),
                        .one_user = view.one_user(),
                        .threads = view.threads()};
  result.needs_plugin = view.has_closed_with_plugin();
  if (result.needs_plugin) result.closed = view.closed_with_plugin();
  result.only_idle_domains = view.only_idle_domains();
  for (const v1::JobShare& share : view.jobs()) result.jobs.push_back(from_wire(share));
  return result;
}

node::Lendable from_wire(const v1::Lendable& lendable) {
  return {.cores = lendable.cores(),
          .memory = lendable.memory(),
          .withheld = {lendable.withheld().begin(), lendable.withheld().end()},
          .lendable_memory = lendable.lendable_memory(),
          .reason = printable(lendable.reason()),
          .one_user = lendable.one_user(),
          .owner = lendable.has_uid() ? std::optional(lendable.uid()) : std::nullopt,
          .job_cores = lendable.job_cores(),
          .job_memory = lendable.job_memory(),
          .cpus = printable(lendable.cpus()),
          .needs_operator = lendable.needs_operator(),
          .job_protection = printable(lendable.job_protection())};
}

}  // namespace fallow::rpc
