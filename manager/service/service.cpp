#include "manager/service/service.hpp"

#include "common/base/datetime.hpp"
#include "common/base/log.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/rpc/image_messages.hpp"
#include "common/rpc/slurm_messages.hpp"
#include "common/rpc/yield_messages.hpp"
#include "common/wire/limits.hpp"
#include "manager/service/messages.hpp"

namespace fallow::manager {

Service::Service(const Settings& settings, EventLoop& loop)
    : settings_(settings),
      loop_(loop),
      scheduler_(settings.policy, GrantId{random_number()}),
      recorder_(settings.usage_database, settings.audit_log,
                [this](const UsageRecord& record) {
                  if (!record.is_final) return;
                  loop_.post([this, node = record.node, grant = record.grant] {
                    order(node, [&](v1::NodeOrder& order) { order.set_stored(grant); });
                  });
                }),
      drains_(recorder_.first_drains(), scheduler_, executors_),
      admin_(scheduler_, executors_, drains_, recorder_, *this) {}

void Service::start(const std::string& address, const WebService* web_service) {
  Messenger& messenger = *this;
  if (settings_.slurm.mode == SlurmSettings::Mode::resident)
    monitor_ = std::make_unique<SlurmMonitor>(settings_.slurm, loop_, scheduler_, messenger);
  if (settings_.slurm.mode == SlurmSettings::Mode::pilot)
    pilots_ = std::make_unique<Pilots>(settings_, address, loop_, scheduler_, messenger);
  admin_.start(monitor_.get(), web_service);
}

void Service::reconsider() {
  carry_out(scheduler_.on_policy(settings_.policy, Clock::now()));
  if (monitor_) monitor_->poll_soon();
}

Status Service::status() const {
  return {.nodes = admin_.nodes(false),
          .leases = scheduler_.leases(),
          .hold = scheduler_.hold(),
          .event_log = event_log_,
          .usage = recorder_.summary()};
}

void Service::record_incident(const std::string& node, v1::Incident incident) {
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

// Clients.

rpc::Handlers<v1::LeaseRequest> Service::acquire(const rpc::Caller& caller,
                                                 rpc::StreamPtr<v1::LeaseEvent> stream) {
  const RequestId request_id{++last_request_id_};
  requesters_[request_id].stream = std::move(stream);
  return {[=, this](const v1::LeaseRequest& request) { on_request(request_id, caller, request); },
          [=, this](const auto& /*error*/) {
            if (monitor_) monitor_->authorizer().withdraw(request_id);
            forget_request(request_id);
            carry_out(scheduler_.on_withdraw(request_id, Clock::now()));
          }};
}

void Service::on_request(RequestId request_id, const rpc::Caller& caller,
                         const v1::LeaseRequest& request) {
  if (settings_.access.is_site && caller.holds_key) {
    fail(ErrorCode::forbidden,
         "at a site the key is for the daemons. Set `certificate` in client.toml, to lease as "
         "yourself");
  }
  if (std::exchange(requesters_.at(request_id).has_asked, true))
    fail(ErrorCode::protocol, "a stream carries one request");
  if (request.is_guest()) return answer_guest(request_id, caller.uid, request.lease());
  requesters_.at(request_id).has_needs = !request.needs().empty();
  requesters_.at(request_id).lease = {caller.uid, request.lease()};
  if (!monitor_)
    return carry_out(
        scheduler_.on_request(request_id, from_wire(request, caller.uid), Clock::now()));
  if (settings_.slurm.rules.observe_only)
    fail(ErrorCode::forbidden,
         "this site only observes what it could lend, and grants no leases yet");
  const auto on_answer = [=, this](const ErrorOr<Request>& outcome) {
    if (const auto* refusal = std::get_if<Error>(&outcome))
      return send(request_id, Refused{*refusal});
    carry_out(scheduler_.on_request(request_id, std::get<Request>(outcome), Clock::now()));
  };
  monitor_->authorizer().apply(
      request_id,
      {from_wire(request, caller.uid), request.partition(),
       [=, this](const std::string& why) { send(request_id, Waiting{why}); }, on_answer});
}

void Service::answer_guest(RequestId request_id, UserId user, const std::string& lease) {
  const Scheduler::Parts parts = scheduler_.parts_of(user, lease);
  if (parts.grants.empty() && parts.requests.empty()) {
    fail(ErrorCode::lease_ended,
         "the manager knows no lease {} of yours. Its owner may have released it, or may use "
         "another manager",
         quote(lease));
  }
  Time ends;
  for (const GrantRef& place : parts.grants) ends = std::max(ends, scheduler_.grant_at(place).ends);
  for (const RequestId open : parts.requests) ends = std::max(ends, scheduler_.deadline_of(open));
  send(request_id, Begun{time_until(ends)});
  const auto& stream = requesters_.at(request_id).stream;
  for (const GrantRef& place : parts.grants) {
    const auto executor = executors_.by_name().find(place.first);
    if (executor == executors_.by_name().end()) continue;
    v1::LeaseEvent event;
    event.mutable_grant()->set_id(static_cast<std::uint64_t>(place.second));
    event.mutable_grant()->set_workers(scheduler_.grant_at(place).workers);
    *event.mutable_grant()->mutable_node() = executor->second->contact;
    event.mutable_grant()->mutable_node()->clear_features();
    stream->send(event);
  }
  stream->close({});
  forget_request(request_id);
}

void Service::forget_request(RequestId request_id) {
  const auto requester = requesters_.extract(request_id);
  for (const GrantRef& offer : requester.mapped().offers) {
    order(offer.first,
          [&](v1::NodeOrder& order) { order.set_lapse(static_cast<std::uint64_t>(offer.second)); });
  }
}

// Executors.

rpc::Handlers<v1::NodeReport> Service::attach(const rpc::Caller& caller,
                                              rpc::StreamPtr<v1::NodeOrder> stream) {
  const auto executor = executors_.add({std::move(stream), caller.release});
  return {
      [=, this](const v1::NodeReport& report) {
        if (!caller.holds_key)
          fail(ErrorCode::forbidden, "only a node, with the cluster's key, may register");
        on_report(executor, report);
      },
      [=, this](const auto& /*error*/) {
        on_detach(executor);
        carry_out(scheduler_.on_tick(Clock::now()));  // What the node held counted against quotas.
      }};
}

void Service::on_report(ExecutorTable::Handle executor, const v1::NodeReport& report) {
  const std::string& name = executor->contact.name();
  if (report.has_registration() != name.empty()) {
    fail(ErrorCode::protocol, "a node registers once, with its first message");
  }
  if (report.has_registration()) register_node(executor, report.registration());
  if (report.has_ended())
    carry_out(scheduler_.on_grant_ended(name, GrantId{report.ended()}, Clock::now()));
  if (report.has_changed())
    carry_out(scheduler_.on_grant_changed(name, from_wire(report.changed()), Clock::now()));
  if (report.has_yieldable())
    carry_out(scheduler_.on_yieldable(name, rpc::from_wire(report.yieldable()), Clock::now()));
  if (report.has_usage()) recorder_.add(from_wire(report.usage(), name));
  if (report.has_lendable()) on_lendable(name, rpc::from_wire(report.lendable()));
  if (report.has_hook() && monitor_) monitor_->on_hook(name, report.hook());
  if (report.has_incident()) record_incident(name, report.incident());
  if (report.has_contact()) {
    *executor->contact.mutable_transports() = report.contact().transports();
    *executor->contact.mutable_features() = report.contact().features();
    carry_out(
        scheduler_.on_features(name, rpc::from_wire(report.contact().features()), Clock::now()));
  }
  if (report.has_leaving()) {
    executor->is_leaving = true;
    carry_out(scheduler_.on_drain(name, "its executor is stopping", Clock::now()));
  }
}

void Service::on_lendable(const std::string& node, const node::Lendable& lendable) {
  const std::string& before = scheduler_.inventory().nodes().at(node).lendable().reason;
  if (lendable.needs_operator && lendable.reason != before)
    log::warning({.node = node}, "node {} lends nothing, as {}", node, lendable.reason);
  const Decisions decisions = scheduler_.on_lendable(node, lendable, Clock::now());
  if (monitor_) monitor_->on_lendable(node);
  carry_out(decisions);
}

void Service::register_node(ExecutorTable::Handle executor,
                            const v1::NodeReport::Registration& registration) {
  Registration node = from_wire(registration);
  if (registration.is_site() != settings_.access.is_site) {
    fail(ErrorCode::bad_config,
         "the manager has mode = \"{}\", and the executor must have the same",
         settings_.access.is_site ? "site" : "personal");
  }
  // A node that does not follow Slurm would lend its jobs' cores.
  if (registration.has_lendable() != (monitor_ != nullptr)) {
    fail(ErrorCode::bad_config,
         "slurm.mode = \"resident\" is set on the {} alone. Set it on both, or on neither",
         monitor_ ? "manager" : "executor");
  }
  if (const auto old = executors_.by_name().find(node.name); old != executors_.by_name().end()) {
    if (old->second->instance != registration.instance()) {
      fail(ErrorCode::invalid_argument,
           "the executor at {} has already registered as {}. Give each one its own `name`",
           old->second->contact.address(), quote(node.name));
    }
    on_detach(old->second);
  }
  carry_out(drains_.reconcile(node, registration.all_drained()));
  if (monitor_) node.slurm_plans = monitor_->plans_of(node.name);

  const Decisions decisions = scheduler_.on_register(node, Clock::now());
  executor->contact = registration.node();
  executor->instance = registration.instance();
  executors_.add_name(executor);
  log::info({.node = node.name}, "node {} has registered, with {} and {}", node.name,
            counted(node.core_domains.size(), "core"), format_bytes(node.memory));
  order(node.name, [](v1::NodeOrder& order) { order.mutable_welcome(); });
  drains_.catch_up(registration, node);
  if (monitor_) monitor_->on_registered(node.name, registration.last_hook_event());
  if (pilots_) pilots_->on_registered(node.name);
  carry_out(decisions);
}

void Service::on_detach(ExecutorTable::Handle executor) {
  if (const std::string& name = executor->contact.name(); !name.empty()) {
    log::write(
        executor->is_leaving ? log::Level::info : log::Level::warning, {.node = name},
        fmt::format("node {} has left{}", name, executor->is_leaving ? "" : ", unannounced"));
    if (!executor->is_leaving) {
      v1::Incident incident;
      incident.set_kind(v1::Incident::NODE_LOST);
      incident.set_detail("its executor died, or was cut off");
      record_incident(name, std::move(incident));
    }
    scheduler_.on_node_lost(name);
    if (monitor_) monitor_->on_left(name);
    if (pilots_) pilots_->on_left(name);
  }
  executors_.remove(executor);
}

void Service::order(const std::string& node, const std::function<void(v1::NodeOrder&)>& compose) {
  executors_.order(node, compose);
}

// Decisions.

void Service::carry_out(const Decisions& decisions) {
  for (const Decision& decision : decisions) {
    std::visit([&](const auto& what) { send(decision.request_id, what); }, decision.what);
  }
  for (const NodeOrder& next : scheduler_.take_orders())
    order(next.node, [&](v1::NodeOrder& order) { order = to_wire(next); });
  if (pilots_) pilots_->review_soon();
  const auto deadline = scheduler_.next_deadline();
  next_tick_ = deadline
                   ? loop_.at(*deadline, [this] { carry_out(scheduler_.on_tick(Clock::now())); })
                   : Subscription();
}

void Service::send(RequestId request_id, const Waiting& waiting) {
  v1::LeaseEvent event;
  event.set_waiting(printable(waiting.reason));
  requesters_.at(request_id).stream->send(event);
}

void Service::send(RequestId request_id, const Begun& begun) {
  v1::LeaseEvent event;
  event.mutable_begun()->set_time_limit_ms(to_milliseconds(begun.time_limit));
  requesters_.at(request_id).stream->send(event);
}

void Service::send(RequestId request_id, const Offer& offer) {
  order(offer.node, [&](v1::NodeOrder& order) { *order.mutable_offer() = to_wire(offer.grant); });
  v1::LeaseEvent event;
  event.mutable_grant()->set_id(static_cast<std::uint64_t>(offer.grant.id));
  event.mutable_grant()->set_workers(offer.grant.workers);
  event.mutable_grant()->set_memory_per_worker(offer.grant.memory_per_worker);
  *event.mutable_grant()->mutable_node() = executors_.by_name().at(offer.node)->contact;
  if (!requesters_.at(request_id).has_needs)
    event.mutable_grant()->mutable_node()->clear_features();
  requesters_.at(request_id).stream->send(event);
  Requester& requester = requesters_.at(request_id);
  if (requester.offers.empty()) event_log_.waits.add(Clock::now() - requester.asked);
  ++event_log_.grants;
  requester.offers.emplace_back(offer.node, offer.grant.id);
  log::info({.lease = offer.grant.lease.id, .node = offer.node},
            "lease {} of uid {}: offered {} on {}", offer.grant.lease.id, offer.grant.lease.user,
            counted(offer.grant.workers, "worker"), offer.node);
}

void Service::send(RequestId request_id, const Refused& refused) {
  const Requester& requester = requesters_.at(request_id);
  requester.stream->close(refused.error);
  if (const ErrorCode code = refused.error.code();
      code != ErrorCode::cancelled && code != ErrorCode::lease_ended) {
    v1::Incident incident;
    incident.set_kind(v1::Incident::LEASE_REFUSED);
    incident.set_lease(requester.lease.id);
    incident.set_uid(requester.lease.user);
    incident.set_detail(printable(refused.error.what()));
    record_incident("", std::move(incident));
    log::info({.lease = requester.lease.id}, "lease {} of uid {}: refused: {}", requester.lease.id,
              requester.lease.user, refused.error.what());
  }
  forget_request(request_id);
}

}  // namespace fallow::manager
