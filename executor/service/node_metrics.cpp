#include "executor/service/node_metrics.hpp"

namespace fallow::executor {

void NodeMetrics::on_incident(v1::Incident incident) {
  ++incidents_[rpc::name_of(incident.kind())];
  if (unsent_.empty()) flush_ = loop_.after(250ms, [this] { flush(); });
  v1::Incident& earlier = unsent_[{incident.uid(), incident.lease(), incident.kind()}];
  incident.set_count(earlier.count() + 1);
  earlier = std::move(incident);
}

void NodeMetrics::flush() {
  for (const auto& [key, incident] : std::exchange(unsent_, {})) report_(incident);
}

void NodeMetrics::add(v1::Consumption& sum, const v1::Consumption& more) {
  sum.set_held(sum.held() + more.held());
  sum.set_in_functions(sum.in_functions() + more.in_functions());
  sum.set_calls(sum.calls() + more.calls());
}

void NodeMetrics::describe(http::Metrics& metrics,
                           const std::vector<v1::Consumption>& running) const {
  v1::Consumption used = used_;
  for (const v1::Consumption& more : running) add(used, more);
  metrics.add("grants_total", "Grants admitted.", grants_);
  metrics.add("leased_core_seconds_total", "Core time held by leases.", used.held());
  metrics.add("function_core_seconds_total", "Core time in functions.", used.in_functions());
  metrics.add("calls_total", "Calls started.", static_cast<double>(used.calls()));
  metrics.add("incidents_total", "Reclaims and failures of workers.", "kind", incidents_);
}

}  // namespace fallow::executor
