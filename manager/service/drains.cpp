#include "manager/service/drains.hpp"

#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager {
namespace {

std::string hold_reason(const std::string& given) {
  return given.empty() ? "" : "an operator has stopped all lending: " + given;
}

}  // namespace

Drains::Drains(Orders stored, Scheduler& scheduler, const ExecutorTable& executors)
    : orders_(std::move(stored)), scheduler_(scheduler), executors_(executors) {
  if (orders_.contains(""))
    scheduler_.on_hold(Hold::of_operator, hold_reason(orders_.at("")), Clock::now());
}

Decisions Drains::apply(const std::string& node, const std::string& reason, bool evacuate) {
  orders_[node] = reason;
  const auto& registered = executors_.by_name();
  Decisions decisions;
  if (node.empty()) {
    for (const auto& [name, executor] : registered)
      executors_.order(name, [&](v1::NodeOrder& order) { order.set_all_drained(reason); });
    decisions = scheduler_.on_hold(Hold::of_operator, hold_reason(reason), Clock::now());
  } else if (registered.contains(node) && !registered.at(node)->is_leaving) {
    executors_.order(node, [&](v1::NodeOrder& order) { order.set_drained(reason); });
    decisions = scheduler_.on_drain(node, reason, Clock::now());
  }
  if (reason.empty()) {
    evacuations_.erase(node);
  } else if (evacuate) {
    evacuations_.insert(node);
    for (const auto& [name, executor] : registered) evacuate_if_ordered(name);
  }
  return decisions;
}

Decisions Drains::reconcile(Registration& node, const std::string& all_drained) {
  if (!node.drained.empty()) orders_.emplace(node.name, node.drained);
  if (orders_.contains(node.name)) node.drained = orders_.at(node.name);
  const std::string reason = printable(all_drained.substr(0, limits::kName));
  return reason.empty() || orders_.contains("") ? Decisions() : apply("", reason, false);
}

void Drains::catch_up(const v1::NodeReport::Registration& registration,
                      const Registration& node) const {
  if (node.drained != registration.drained())
    executors_.order(node.name, [&](v1::NodeOrder& order) { order.set_drained(node.drained); });
  if (orders_.contains("") && orders_.at("") != registration.all_drained())
    executors_.order(node.name,
                     [&](v1::NodeOrder& order) { order.set_all_drained(orders_.at("")); });
  evacuate_if_ordered(node.name);
}

void Drains::evacuate_if_ordered(const std::string& node) const {
  if (!evacuations_.contains(node) && !evacuations_.contains("")) return;
  executors_.order(node, [](v1::NodeOrder& order) {
    order.mutable_reclaim()->set_reason("an operator has drained the node");
  });
}

}  // namespace fallow::manager
