#include "manager/service/service.hpp"

#include "common/base/log.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/rpc/image_messages.hpp"
#include "common/rpc/slurm_messages.hpp"
#include "manager/service/messages.hpp"

namespace fallow::manager {

Service::Service(const Settings& settings, EventLoop& loop)
    : settings_(settings),
      loop_(loop),
      ledger_(settings.policy, GrantId{random_number()}),
      recorder_(settings.usage_database, settings.audit_log, [this](const UsageRecord& record) {
        if (!record.is_final) return;
        loop_.post([this, node = record.node, grant = record.grant] {
          order(node, [&](v1::NodeOrder& order) { order.set_stored(grant); });
        });
      }) {
  drain_orders_ = recorder_.first_drains();
  if (drain_orders_.contains(""))
    ledger_.on_hold(Hold::of_operator, halt_reason(drain_orders_.at("")), Clock::now());
}

void Service::start(const std::string& address, const Window* window) {
  window_ = window;
  const Levers levers{
      ledger_, [this](const Decisions& decisions) { carry_out(decisions); },
      [this](const std::string& node, const auto& compose) { order(node, compose); }};
  if (settings_.slurm.mode == SlurmSettings::Mode::resident)
    resident_ = std::make_unique<Resident>(settings_.slurm, loop_, levers);
  if (settings_.slurm.mode == SlurmSettings::Mode::pilot)
    pilots_ = std::make_unique<Pilots>(settings_, address, loop_, levers);
}

void Service::reconsider() {
  carry_out(ledger_.on_policy(settings_.policy, Clock::now()));
  if (resident_) resident_->poll_soon();
}

std::string Service::halt_reason(const std::string& given) {
  return given.empty() ? "" : "an operator has stopped all lending: " + given;
}

// Clients.

rpc::Handlers<v1::LeaseRequest> Service::acquire(const rpc::Caller& caller,
                                                 rpc::StreamPtr<v1::LeaseEvent> stream) {
  const Ticket ticket{++last_ticket_};
  requesters_[ticket].stream = std::move(stream);
  return {[=, this](const v1::LeaseRequest& request) { on_request(ticket, caller, request); },
          [=, this](const auto& /*error*/) {
            if (resident_) resident_->registrar().withdraw(ticket);
            dismiss(ticket);
            carry_out(ledger_.on_withdraw(ticket, Clock::now()));
          }};
}

void Service::on_request(Ticket ticket, const rpc::Caller& caller,
                         const v1::LeaseRequest& request) {
  if (settings_.access.is_site && caller.holds_key) {
    fail(ErrorCode::forbidden,
         "at a site the key is for the daemons. Set `certificate` in client.toml, to lease as "
         "yourself");
  }
  if (std::exchange(requesters_.at(ticket).has_asked, true))
    fail(ErrorCode::protocol, "a stream carries one request");
  if (request.is_guest()) return guide_guest(ticket, caller.uid, request.lease());
  requesters_.at(ticket).has_needs = !request.needs().empty();
  requesters_.at(ticket).lease = {caller.uid, request.lease()};
  if (!resident_)
    return carry_out(ledger_.on_request(ticket, from_wire(request, caller.uid), Clock::now()));
  if (settings_.slurm.rules.observe_only)
    fail(ErrorCode::forbidden,
         "this site only observes what it could lend, and grants no leases yet");
  const auto on_answer = [=, this](const slurm::Outcome<Request>& outcome) {
    if (const auto* refusal = std::get_if<Error>(&outcome)) return tell(ticket, Refused{*refusal});
    carry_out(ledger_.on_request(ticket, std::get<Request>(outcome), Clock::now()));
  };
  resident_->registrar().apply(
      ticket, {from_wire(request, caller.uid), request.partition(),
               [=, this](const std::string& why) { tell(ticket, Waiting{why}); }, on_answer});
}

void Service::guide_guest(Ticket ticket, UserId user, const std::string& lease) {
  const Ledger::Parts parts = ledger_.parts_of(user, lease);
  if (parts.grants.empty() && parts.requests.empty()) {
    fail(ErrorCode::lease_ended,
         "the manager knows no lease {} of yours. Its owner may have released it, or may use "
         "another manager",
         quote(lease));
  }
  Time ends;
  for (const Place& place : parts.grants) ends = std::max(ends, ledger_.holding_at(place).ends);
  for (const Ticket open : parts.requests) ends = std::max(ends, ledger_.deadline_of(open));
  tell(ticket, Begun{time_until(ends)});
  const auto& stream = requesters_.at(ticket).stream;
  for (const Place& place : parts.grants) {
    const auto executor = by_name_.find(place.first);
    if (executor == by_name_.end()) continue;
    v1::LeaseEvent event;
    event.mutable_grant()->set_id(static_cast<std::uint64_t>(place.second));
    event.mutable_grant()->set_workers(ledger_.holding_at(place).workers);
    *event.mutable_grant()->mutable_node() = executor->second->contact;
    event.mutable_grant()->mutable_node()->clear_features();
    stream->send(event);
  }
  stream->close({});
  dismiss(ticket);
}

void Service::dismiss(Ticket ticket) {
  const auto requester = requesters_.extract(ticket);
  for (const Place& offer : requester.mapped().offers) {
    order(offer.first,
          [&](v1::NodeOrder& order) { order.set_lapse(static_cast<std::uint64_t>(offer.second)); });
  }
}

// Executors.

rpc::Handlers<v1::NodeReport> Service::attach(const rpc::Caller& caller,
                                              rpc::StreamPtr<v1::NodeOrder> stream) {
  const auto executor = executors_.insert(executors_.end(), {std::move(stream), caller.release});
  return {[=, this](const v1::NodeReport& report) {
            if (!caller.holds_key)
              fail(ErrorCode::forbidden, "only a node, with the cluster's key, may register");
            on_report(executor, report);
          },
          [=, this](const auto& /*error*/) {
            on_detach(executor);
            carry_out(ledger_.on_tick(Clock::now()));  // What the node held counted against quotas.
          }};
}

void Service::on_report(Executors::iterator executor, const v1::NodeReport& report) {
  const std::string& name = executor->contact.name();
  if (report.has_registration() != name.empty()) {
    fail(ErrorCode::protocol, "a node registers once, with its first message");
  }
  if (report.has_registration()) enrol(executor, report.registration());
  if (report.has_ended())
    carry_out(ledger_.on_grant_ended(name, GrantId{report.ended()}, Clock::now()));
  if (report.has_shrunk()) {
    const auto& cores = report.shrunk().cores();
    carry_out(ledger_.on_grant_shrunk(name, GrantId{report.shrunk().grant()},
                                      {cores.begin(), cores.end()}, Clock::now()));
  }
  if (report.has_usage()) recorder_.add(from_wire(report.usage(), name));
  if (report.has_supply()) on_supply(name, rpc::from_wire(report.supply()));
  if (report.has_hook() && resident_) resident_->on_hook(name, report.hook());
  if (report.has_incident()) note(name, report.incident());
  if (report.has_contact()) {
    *executor->contact.mutable_transports() = report.contact().transports();
    *executor->contact.mutable_features() = report.contact().features();
    carry_out(ledger_.on_features(name, rpc::from_wire(report.contact().features()), Clock::now()));
  }
  if (report.has_leaving()) {
    executor->is_leaving = true;
    carry_out(ledger_.on_drain(name, "its executor is stopping", Clock::now()));
  }
}

void Service::on_supply(const std::string& node, const node::Supply& supply) {
  const std::string& before = ledger_.inventory().stocks().at(node).supply().reason;
  if (supply.needs_operator && supply.reason != before)
    log::warning({.node = node}, "node {} lends nothing, as {}", node, supply.reason);
  const Decisions decisions = ledger_.on_supply(node, supply, Clock::now());
  if (resident_) resident_->on_supply(node);
  carry_out(decisions);
}

void Service::enrol(Executors::iterator executor,
                    const v1::NodeReport::Registration& registration) {
  Registration node = from_wire(registration);
  if (registration.is_site() != settings_.access.is_site) {
    fail(ErrorCode::bad_config,
         "the manager has mode = \"{}\", and the executor must have the same",
         settings_.access.is_site ? "site" : "personal");
  }
  // A node that does not follow Slurm would lend its jobs' cores.
  if (registration.has_supply() != (resident_ != nullptr)) {
    fail(ErrorCode::bad_config,
         "slurm.mode = \"resident\" is set on the {} alone. Set it on both, or on neither",
         resident_ ? "manager" : "executor");
  }
  if (const auto old = by_name_.find(node.name); old != by_name_.end()) {
    if (old->second->instance != registration.instance()) {
      fail(ErrorCode::invalid_argument,
           "the executor at {} has already registered as {}. Give each one its own `name`",
           old->second->contact.address(), quote(node.name));
    }
    on_detach(old->second);
  }
  // A manager with a new database learns of drains from the nodes.
  if (const std::string all = printable(registration.all_drained().substr(0, limits::kName));
      !all.empty() && !drain_orders_.contains("")) {
    v1::DrainRequest request;
    request.set_all(true);
    apply_drain(request, all);
  }
  if (!node.drained.empty()) drain_orders_.emplace(node.name, node.drained);
  if (drain_orders_.contains(node.name)) node.drained = drain_orders_.at(node.name);
  if (resident_) node.standing = resident_->standing_of(node.name);

  const Decisions decisions = ledger_.on_register(node, Clock::now());
  executor->contact = registration.node();
  executor->instance = registration.instance();
  by_name_[node.name] = executor;
  log::info({.node = node.name}, "node {} has registered, with {} and {}", node.name,
            counted(node.core_domains.size(), "core"), format_bytes(node.memory));
  order(node.name, [](v1::NodeOrder& order) { order.mutable_welcome(); });
  if (node.drained != registration.drained()) {
    order(node.name, [&](v1::NodeOrder& order) { order.set_drained(node.drained); });
  }
  if (drain_orders_.contains("") && drain_orders_.at("") != registration.all_drained())
    order(node.name, [&](v1::NodeOrder& order) { order.set_all_drained(drain_orders_.at("")); });
  evacuate_if_ordered(node.name);
  if (resident_) resident_->on_registered(node.name, registration.last_hook_event());
  if (pilots_) pilots_->on_registered(node.name);
  carry_out(decisions);
}

void Service::on_detach(Executors::iterator executor) {
  if (const std::string& name = executor->contact.name(); !name.empty()) {
    log::write(
        executor->is_leaving ? log::Level::info : log::Level::warning, {.node = name},
        fmt::format("node {} has left{}", name, executor->is_leaving ? "" : ", unannounced"));
    if (!executor->is_leaving) {
      v1::Incident incident;
      incident.set_kind(v1::Incident::NODE_LOST);
      incident.set_detail("its executor died, or was cut off");
      note(name, std::move(incident));
    }
    ledger_.on_node_lost(name);
    if (resident_) resident_->on_left(name);
    if (pilots_) pilots_->on_left(name);
    by_name_.erase(name);
  }
  executors_.erase(executor);
}

void Service::order(const std::string& node, const std::function<void(v1::NodeOrder&)>& compose) {
  const auto executor = by_name_.find(node);
  if (executor == by_name_.end()) return;
  v1::NodeOrder order;
  compose(order);
  executor->second->stream->send(std::move(order));
}

// Decisions.

void Service::carry_out(const Decisions& decisions) {
  for (const Decision& decision : decisions) {
    std::visit([&](const auto& what) { tell(decision.ticket, what); }, decision.what);
  }
  if (pilots_) pilots_->review_soon();
  const auto deadline = ledger_.next_deadline();
  next_tick_ = deadline ? loop_.at(*deadline, [this] { carry_out(ledger_.on_tick(Clock::now())); })
                        : Subscription();
}

void Service::tell(Ticket ticket, const Waiting& waiting) {
  v1::LeaseEvent event;
  event.set_waiting(printable(waiting.reason));
  requesters_.at(ticket).stream->send(event);
}

void Service::tell(Ticket ticket, const Begun& begun) {
  v1::LeaseEvent event;
  event.mutable_begun()->set_time_limit_ms(to_milliseconds(begun.time_limit));
  requesters_.at(ticket).stream->send(event);
}

void Service::tell(Ticket ticket, const Offer& offer) {
  order(offer.node, [&](v1::NodeOrder& order) { *order.mutable_offer() = to_wire(offer.holding); });
  v1::LeaseEvent event;
  event.mutable_grant()->set_id(static_cast<std::uint64_t>(offer.holding.id));
  event.mutable_grant()->set_workers(offer.holding.workers);
  event.mutable_grant()->set_memory_per_worker(offer.holding.memory_per_worker);
  *event.mutable_grant()->mutable_node() = by_name_.at(offer.node)->contact;
  if (!requesters_.at(ticket).has_needs) event.mutable_grant()->mutable_node()->clear_features();
  requesters_.at(ticket).stream->send(event);
  Requester& requester = requesters_.at(ticket);
  if (requester.offers.empty()) journal_.waits.add(Clock::now() - requester.asked);
  ++journal_.grants;
  requester.offers.emplace_back(offer.node, offer.holding.id);
  log::info({.lease = offer.holding.lease.id, .node = offer.node},
            "lease {} of uid {}: offered {} on {}", offer.holding.lease.id,
            offer.holding.lease.user, counted(offer.holding.workers, "worker"), offer.node);
}

void Service::tell(Ticket ticket, const Refused& refused) {
  const Requester& requester = requesters_.at(ticket);
  requester.stream->close(refused.error);
  if (const ErrorCode code = refused.error.code();
      code != ErrorCode::cancelled && code != ErrorCode::lease_ended) {
    v1::Incident incident;
    incident.set_kind(v1::Incident::LEASE_REFUSED);
    incident.set_lease(requester.lease.id);
    incident.set_uid(requester.lease.user);
    incident.set_detail(printable(refused.error.what()));
    note("", std::move(incident));
    log::info({.lease = requester.lease.id}, "lease {} of uid {}: refused: {}", requester.lease.id,
              requester.lease.user, refused.error.what());
  }
  dismiss(ticket);
}

}  // namespace fallow::manager
