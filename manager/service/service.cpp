#include "manager/service/service.hpp"

#include "common/base/log.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager {
namespace {

Holding from_wire(const v1::Holding& holding) {
  return {GrantId{holding.id()},       {holding.user(), holding.lease(), holding.label()},
          holding.workers(),           {holding.cores().begin(), holding.cores().end()},
          holding.memory_per_worker(), Clock::now() + from_milliseconds(holding.time_left_ms())};
}

v1::Holding to_wire(const Holding& holding) {
  v1::Holding result;
  result.set_id(static_cast<std::uint64_t>(holding.id));
  result.set_lease(holding.lease.id);
  result.set_user(holding.lease.user);
  result.set_label(holding.lease.label);
  result.set_workers(holding.workers);
  result.mutable_cores()->Add(holding.cores.begin(), holding.cores.end());
  result.set_memory_per_worker(holding.memory_per_worker);
  result.set_time_left_ms(to_milliseconds(time_until(holding.ends)));
  return result;
}

}  // namespace

Service::Service(const Settings& settings, EventLoop& loop)
    : loop_(loop), ledger_(settings.max_time_limit, GrantId{random_number()}) {}

rpc::Handlers<v1::LeaseRequest> Service::acquire(const rpc::Caller& caller,
                                                 rpc::StreamPtr<v1::LeaseEvent> stream) {
  const Ticket ticket{++last_ticket_};
  requesters_[ticket].stream = std::move(stream);
  return {[=, this](const v1::LeaseRequest& request) { on_request(ticket, caller, request); },
          [=, this](const auto& /*error*/) { dismiss(ticket); }};
}

void Service::dismiss(Ticket ticket) {
  ledger_.on_withdraw(ticket);
  const auto requester = requesters_.extract(ticket);
  for (const auto& [node, grant] : requester.mapped().offers) {
    const auto executor = by_name_.find(node);
    if (executor == by_name_.end()) continue;
    v1::NodeOrder order;
    order.set_lapse(static_cast<std::uint64_t>(grant));
    executor->second->stream->send(order);
  }
}

void Service::on_request(Ticket ticket, const rpc::Caller& caller,
                         const v1::LeaseRequest& request) {
  if (std::exchange(requesters_.at(ticket).has_asked, true)) {
    fail(ErrorCode::protocol, "a stream carries one request");
  }
  const LeaseName name{caller.user, check_name(request.lease(), "a lease's id"),
                       printable(request.label().substr(0, limits::kName))};
  carry_out(ledger_.on_request(ticket,
                               {.lease = name,
                                .shape = {request.cores_per_worker(), request.memory_per_worker()},
                                .workers = request.workers(),
                                .min_workers = request.min_workers(),
                                .time_limit = from_milliseconds(request.time_limit_ms()),
                                .wait = from_milliseconds(request.wait_ms()),
                                .refill = request.refill()},
                               Clock::now()));
}

rpc::Handlers<v1::NodeReport> Service::attach(const rpc::Caller& /*caller*/,
                                              rpc::StreamPtr<v1::NodeOrder> stream) {
  const auto executor = executors_.insert(executors_.end(), {std::move(stream)});
  return {[=, this](const v1::NodeReport& report) { on_report(executor, report); },
          [=, this](const auto& /*error*/) { on_detach(executor); }};
}

void Service::on_report(Executors::iterator executor, const v1::NodeReport& report) {
  const std::string& name = executor->contact.name();
  if (report.has_registration() != name.empty()) {
    fail(ErrorCode::protocol, "a node registers once, with its first message");
  }
  if (report.has_registration()) enrol(executor, report.registration());
  if (report.has_ended()) {
    carry_out(ledger_.on_grant_ended(name, GrantId{report.ended()}, Clock::now()));
  }
}

void Service::enrol(Executors::iterator executor,
                    const v1::NodeReport::Registration& registration) {
  const std::string& name = check_name(registration.node().name(), "a node's name");
  if (const auto old = by_name_.find(name); old != by_name_.end()) {
    if (old->second->instance != registration.instance()) {
      fail(ErrorCode::invalid_argument,
           "the executor at {} has already registered as {}. Give each one its own `name`",
           old->second->contact.address(), quote(name));
    }
    on_detach(old->second);
  }

  Registration node{name,
                    {registration.core_domains().begin(), registration.core_domains().end()},
                    registration.memory()};
  for (const v1::Holding& holding : registration.holdings())
    node.holdings.push_back(from_wire(holding));
  const Decisions decisions = ledger_.on_register(node, Clock::now());
  executor->contact = registration.node();
  executor->instance = registration.instance();
  by_name_[name] = executor;
  log::info("node {} lends {} and {}", name, counted(node.core_domains.size(), "core"),
            format_bytes(node.memory));

  v1::NodeOrder order;
  order.mutable_welcome();
  executor->stream->send(order);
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
  const Executor& executor = *by_name_.at(offer.node);
  v1::NodeOrder order;
  *order.mutable_offer() = to_wire(offer.holding);
  executor.stream->send(order);

  v1::LeaseEvent event;
  event.mutable_grant()->set_id(order.offer().id());
  event.mutable_grant()->set_workers(offer.holding.workers);
  *event.mutable_grant()->mutable_node() = executor.contact;
  requesters_.at(ticket).stream->send(event);
  requesters_.at(ticket).offers.emplace_back(offer.node, offer.holding.id);
  log::info("lease {} of {}: offered {} on {}", offer.holding.lease.id, offer.holding.lease.user,
            counted(offer.holding.workers, "worker"), offer.node);
}

void Service::tell(Ticket ticket, const Refused& refused) {
  requesters_.at(ticket).stream->close(refused.error);
  dismiss(ticket);
}

v1::ListNodesReply Service::list_nodes(const rpc::Caller& /*caller*/,
                                       const v1::ListNodesRequest& /*request*/) {
  v1::ListNodesReply reply;
  for (const auto& [name, stock] : ledger_.inventory().stocks()) {
    auto& node = *reply.add_nodes();
    *node.mutable_contact() = by_name_.at(name)->contact;
    node.set_cores(stock.cores());
    node.set_idle_cores(stock.idle_cores());
    node.set_leased_cores(stock.cores() - stock.idle_cores());
    node.set_memory(stock.memory());
    node.set_idle_memory(stock.idle_memory());
    node.set_numa_nodes(stock.domain_count());
  }
  return reply;
}

v1::ListLeasesReply Service::list_leases(const rpc::Caller& /*caller*/,
                                         const v1::ListLeasesRequest& /*request*/) {
  v1::ListLeasesReply reply;
  for (const LeaseSummary& summary : ledger_.leases()) {
    auto& lease = *reply.add_leases();
    lease.set_id(summary.name.id);
    lease.set_user(summary.name.user);
    lease.set_label(summary.name.label);
    lease.set_workers(summary.workers);
    lease.set_waiting_workers(summary.waiting_workers);
    lease.set_cores(summary.cores);
    lease.set_memory(summary.memory);
    for (const std::string& node : summary.nodes) lease.add_nodes(node);
    lease.set_time_left_ms(to_milliseconds(time_until(summary.ends)));
    lease.set_reason(summary.reason);
  }
  return reply;
}

}  // namespace fallow::manager
