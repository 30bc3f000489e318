// The part of the Service that tells how the cluster stands.
#include "common/base/datetime.hpp"
#include "common/wire/limits.hpp"
#include "manager/service/messages.hpp"
#include "manager/service/service.hpp"

namespace fallow::manager {

v1::ListNodesReply Service::nodes(bool with_features) const {
  v1::ListNodesReply reply;
  reply.set_release(FALLOW_VERSION);
  reply.set_now_unix_ms(unix_milliseconds());
  const std::string hold = scheduler_.hold();
  for (const auto& [name, resources] : scheduler_.inventory().nodes()) {
    const Executor& executor = *by_name_.at(name);
    auto& node = *reply.add_nodes() = to_wire(resources, hold);
    node.set_release(executor.release);
    if (with_features) {
      *node.mutable_contact() = executor.contact;
    } else {
      node.mutable_contact()->set_name(name);
      node.mutable_contact()->set_address(executor.contact.address());
    }
  }
  if (monitor_) monitor_->complete(reply);
  return reply;
}

Status Service::status() const {
  return {.nodes = nodes(false),
          .leases = scheduler_.leases(),
          .hold = scheduler_.hold(),
          .event_log = event_log_,
          .usage = recorder_.summary()};
}

void Service::note(const std::string& node, v1::Incident incident) {
  incident.set_count(std::clamp(incident.count(), 1U, 1'000'000U));
  incident.set_lease(printable(incident.lease().substr(0, limits::kName)));
  incident.set_detail(printable(incident.detail().substr(0, 2 * limits::kName)));
  // A refusal is the site's rules at work, and no failure.
  if (incident.kind() == v1::Incident::RECLAIMED) {
    recorder_.add(IncidentCounts{.reclaims = incident.count()});
  } else if (incident.kind() != v1::Incident::LEASE_REFUSED) {
    recorder_.add(IncidentCounts{.failures = incident.count()});
  }
  event_log_.add({unix_milliseconds(), node, std::move(incident)});
}

}  // namespace fallow::manager
