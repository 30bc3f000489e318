#pragma once

#include "executor/allocator/node_allocator.hpp"
#include "fallow/v1/manager.pb.h"
#include "manager/scheduler/scheduler.hpp"
#include "tests/unit/simulation/network.hpp"

namespace fallow::sim {

class Manager;
using RequestStream = Stream<v1::LeaseRequest, v1::LeaseEvent>;
/// Each message is what it does to the other end.
using NodeStream = Stream<std::function<void(Manager&)>, std::function<void(class NodeOrders&)>>;

class NodeOrders {
 public:
  virtual ~NodeOrders() = default;
  virtual void offer(const executor::Grant& grant) = 0;
  virtual void lapse(std::uint64_t grant) = 0;
  virtual void obey(const manager::Survey& survey) = 0;
  virtual void obey(const manager::Yield& yield) = 0;
  virtual void obey(const manager::YieldOver& order) = 0;
  virtual void extend(std::uint64_t grant, Time ends) = 0;
};

/// A lease's id starts with its user's.
inline UserId user_of(const std::string& lease) { return static_cast<UserId>(std::stoul(lease)); }

/// The real scheduler, with what the manager's service does around it.
class Manager {
 public:
  explicit Manager(Network& network) : network_(network) { restart(); }

  void restart() {
    for (const auto& [id, requester] : std::exchange(requesters_, {})) drop(*requester.stream);
    for (const auto& [name, stream] : std::exchange(nodes_, {})) drop(*stream);
    scheduler_.emplace(manager::SchedulingPolicy{1h}, manager::GrantId{++runs_ << 32});
  }

  std::shared_ptr<NodeStream> attach(const manager::Registration& node) {
    const auto stream = std::make_shared<NodeStream>(network_);
    stream->server.on_message = [this](const auto& report) { report(*this); };
    stream->server.on_end = [this, name = node.name, own = stream.get()](const auto&) {
      if (!nodes_.contains(name) || nodes_.at(name).get() != own) return;
      nodes_.erase(name);
      scheduler_->on_node_lost(name);
      tick();
    };
    stream->send_up([node, weak = std::weak_ptr(stream)](Manager& self) {
      if (self.nodes_.contains(node.name)) drop(*self.nodes_.at(node.name));
      self.nodes_[node.name] = weak.lock();
      self.carry_out(self.scheduler_->on_register(node, self.network_.now()));
    });
    return stream;
  }

  std::shared_ptr<RequestStream> acquire() {
    const auto stream = std::make_shared<RequestStream>(network_);
    const manager::RequestId id{++last_request_};
    requesters_[id].stream = stream;
    stream->server.on_message = [=, this](const auto& request) { on_request(id, request); };
    stream->server.on_end = [=, this](const auto&) {
      dismiss(id);
      carry_out(scheduler_->on_withdraw(id, network_.now()));
    };
    return stream;
  }

  std::optional<Error> extend(const v1::ExtendRequest& request) try {
    const Duration left = from_milliseconds(request.time_left_ms());
    std::set<manager::GrantId> expected;
    for (const std::uint64_t grant : request.grants()) expected.insert(manager::GrantId{grant});
    for (const auto& [node, grant] : scheduler_->on_extend(
             user_of(request.lease()), request.lease(), left, network_.now(), expected)) {
      nodes_.at(node)->send_down([id = static_cast<std::uint64_t>(grant),
                                  ends = network_.now() + left](auto& to) { to.extend(id, ends); });
    }
    return {};
  } catch (const Error& error) {
    return error;
  }

  void carry_out(const manager::Decisions& decisions) {
    for (const manager::Decision& decision : decisions)
      std::visit([&](const auto& what) { this->tell(decision.request_id, what); }, decision.what);
    for (const auto& [node, what] : scheduler_->take_orders()) {
      if (!nodes_.contains(node)) continue;
      nodes_.at(node)->send_down([order = what](auto& to) {
        std::visit([&](const auto& each) { to.obey(each); }, order);
      });
    }
  }
  void tick() { carry_out(scheduler_->on_tick(network_.now())); }
  [[nodiscard]] Time deadline() const { return scheduler_->next_deadline().value_or(Time::max()); }
  manager::Scheduler& scheduler() { return *scheduler_; }

 private:
  struct Requester {
    std::shared_ptr<RequestStream> stream;
    std::vector<manager::GrantRef> offers;
  };

  template <class AnyStream>
  static void drop(AnyStream& stream) {
    stream.server.is_over = true;
    stream.cut();
  }

  void on_request(manager::RequestId id, const v1::LeaseRequest& request) {
    if (request.is_guest()) return answer_guest(id, request.lease());
    carry_out(scheduler_->on_request(id,
                                     {.lease = {user_of(request.lease()), request.lease()},
                                      .spec = {request.cores_per_worker()},
                                      .workers = request.workers(),
                                      .min_workers = request.min_workers(),
                                      .time_limit = from_milliseconds(request.time_limit_ms()),
                                      .wait = from_milliseconds(request.wait_ms()),
                                      .refill = request.refill(),
                                      .avoid = {request.avoid().begin(), request.avoid().end()}},
                                     network_.now()));
  }

  void answer_guest(manager::RequestId id, const std::string& lease) {
    const manager::Scheduler::Parts parts = scheduler_->parts_of(user_of(lease), lease);
    if (parts.grants.empty()) return tell(id, {Error(ErrorCode::lease_ended, "no such lease")});
    tell(id, manager::Begun{scheduler_->grant_at(*parts.grants.begin()).ends - network_.now()});
    for (const manager::GrantRef& place : parts.grants)
      send_grant(id, place.first, scheduler_->grant_at(place));
    requesters_.extract(id).mapped().stream->close_down({});
  }

  void dismiss(manager::RequestId id) {
    const Requester gone = std::move(requesters_.extract(id).mapped());
    for (const auto& [node, grant] : gone.offers) {
      if (!nodes_.contains(node)) continue;
      nodes_.at(node)->send_down(
          [offer = static_cast<std::uint64_t>(grant)](auto& to) { to.lapse(offer); });
    }
  }

  void send_grant(manager::RequestId id, const std::string& node, const manager::Grant& grant) {
    v1::LeaseEvent event;
    event.mutable_grant()->set_id(static_cast<std::uint64_t>(grant.id));
    event.mutable_grant()->set_workers(grant.workers);
    v1::NodeContact& contact = *event.mutable_grant()->mutable_node();
    contact.set_name(node);
    contact.set_address(node + ":7471");
    for (const char* transport : {"verbs", "fabric:tcp"}) contact.add_transports(transport);
    contact.add_native_transports("verbs");
    requesters_.at(id).stream->send_down(event);
  }

  void tell(manager::RequestId id, const manager::Waiting& waiting) {
    v1::LeaseEvent event;
    event.set_waiting(waiting.reason);
    requesters_.at(id).stream->send_down(event);
  }
  void tell(manager::RequestId id, const manager::Begun& begun) {
    v1::LeaseEvent event;
    event.mutable_begun()->set_time_limit_ms(to_milliseconds(begun.time_limit));
    requesters_.at(id).stream->send_down(event);
  }
  void tell(manager::RequestId id, const manager::Offer& offer) {
    const manager::Grant& made = offer.grant;
    const executor::Grant grant{.id = static_cast<std::uint64_t>(made.id),
                                .lease = made.lease.id,
                                .user = made.lease.user,
                                .workers = made.workers,
                                .cores = made.cores,
                                .memory_per_worker = made.memory_per_worker,
                                .ends = made.ends};
    nodes_.at(offer.node)->send_down([grant](auto& to) { to.offer(grant); });
    requesters_.at(id).offers.emplace_back(offer.node, made.id);
    send_grant(id, offer.node, made);
  }
  void tell(manager::RequestId id, const manager::Refused& refused) {
    requesters_.at(id).stream->close_down(refused.error);
    dismiss(id);
  }

  Network& network_;
  std::uint64_t runs_ = 0;
  std::optional<manager::Scheduler> scheduler_;
  std::uint64_t last_request_ = 0;
  std::map<manager::RequestId, Requester> requesters_;
  std::map<std::string, std::shared_ptr<NodeStream>> nodes_;
};

}  // namespace fallow::sim
