#include "manager/service/service.hpp"

#include "common/base/log.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "manager/service/messages.hpp"

namespace fallow::manager {

Service::Service(const Settings& settings, EventLoop& loop)
    : is_site_(settings.access.is_site),
      loop_(loop),
      ledger_(settings.policy, GrantId{random_number()}),
      recorder_(settings.usage_database, settings.audit_log, [this](const UsageRecord& record) {
        if (!record.is_final) return;
        loop_.post([this, node = record.node, grant = record.grant] {
          order(node, [&](v1::NodeOrder& order) { order.set_stored(grant); });
        });
      }) {}

// Clients.

rpc::Handlers<v1::LeaseRequest> Service::acquire(const rpc::Caller& caller,
                                                 rpc::StreamPtr<v1::LeaseEvent> stream) {
  const Ticket ticket{++last_ticket_};
  requesters_[ticket].stream = std::move(stream);
  return {[=, this](const v1::LeaseRequest& request) { on_request(ticket, caller, request); },
          [=, this](const auto& /*error*/) {
            dismiss(ticket);
            carry_out(ledger_.on_withdraw(ticket, Clock::now()));
          }};
}

void Service::on_request(Ticket ticket, const rpc::Caller& caller,
                         const v1::LeaseRequest& request) {
  if (is_site_ && caller.holds_key) {
    fail(ErrorCode::forbidden,
         "at a site the key is for the daemons. Set `certificate` in client.toml, to lease as "
         "yourself");
  }
  if (std::exchange(requesters_.at(ticket).has_asked, true))
    fail(ErrorCode::protocol, "a stream carries one request");
  carry_out(ledger_.on_request(ticket, from_wire(request, caller.uid), Clock::now()));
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
  const auto executor = executors_.insert(executors_.end(), {std::move(stream)});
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
  if (report.has_usage()) recorder_.add(from_wire(report.usage(), name));
}

void Service::enrol(Executors::iterator executor,
                    const v1::NodeReport::Registration& registration) {
  Registration node = from_wire(registration);
  if (registration.is_site() != is_site_) {
    fail(ErrorCode::bad_config,
         "the manager has mode = \"{}\", and the executor must have the same",
         is_site_ ? "site" : "personal");
  }
  if (const auto old = by_name_.find(node.name); old != by_name_.end()) {
    if (old->second->instance != registration.instance()) {
      fail(ErrorCode::invalid_argument,
           "the executor at {} has already registered as {}. Give each one its own `name`",
           old->second->contact.address(), quote(node.name));
    }
    on_detach(old->second);
  }
  if (!node.drained.empty()) drain_orders_.emplace(node.name, node.drained);
  if (drain_orders_.contains(node.name)) node.drained = drain_orders_.at(node.name);

  const Decisions decisions = ledger_.on_register(node, Clock::now());
  executor->contact = registration.node();
  executor->instance = registration.instance();
  by_name_[node.name] = executor;
  log::info("node {} lends {} and {}", node.name, counted(node.core_domains.size(), "core"),
            format_bytes(node.memory));
  order(node.name, [](v1::NodeOrder& order) { order.mutable_welcome(); });
  if (node.drained != registration.drained()) {
    order(node.name, [&](v1::NodeOrder& order) { order.set_drained(node.drained); });
  }
  carry_out(decisions);
}

void Service::on_detach(Executors::iterator executor) {
  if (const std::string& name = executor->contact.name(); !name.empty()) {
    log::info("node {} has left", name);
    ledger_.on_node_lost(name);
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
  const auto deadline = ledger_.next_deadline();
  next_tick_ = deadline ? loop_.at(*deadline, [this] { carry_out(ledger_.on_tick(Clock::now())); })
                        : Subscription();
}

void Service::tell(Ticket ticket, const Waiting& waiting) {
  v1::LeaseEvent event;
  event.set_waiting(waiting.reason);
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
  *event.mutable_grant()->mutable_node() = by_name_.at(offer.node)->contact;
  requesters_.at(ticket).stream->send(event);
  requesters_.at(ticket).offers.emplace_back(offer.node, offer.holding.id);
  log::info("lease {} of uid {}: offered {} on {}", offer.holding.lease.id,
            offer.holding.lease.user, counted(offer.holding.workers, "worker"), offer.node);
}

void Service::tell(Ticket ticket, const Refused& refused) {
  requesters_.at(ticket).stream->close(refused.error);
  dismiss(ticket);
}

}  // namespace fallow::manager
