#pragma once

#include "common/base/event_loop.hpp"
#include "common/http/metrics.hpp"
#include "common/rpc/incidents.hpp"

namespace fallow::executor {

/// Counts what has happened on this node, for its metrics and for the manager's page.
class NodeMetrics : NonMovable {
 public:
  using Report = std::function<void(const v1::Incident&)>;

  NodeMetrics(EventLoop& loop, Report report) : loop_(loop), report_(std::move(report)) {}

  void on_admitted() { ++grants_; }
  void on_over(const v1::Consumption& used) { add(used_, used); }
  /// A lease's incidents of one kind go to the manager together, a few times a second.
  void on_incident(v1::Incident incident);
  void flush();

  /// `running` is what the grants that have not ended have used.
  void describe(http::Metrics& metrics, const std::vector<v1::Consumption>& running) const;

 private:
  static void add(v1::Consumption& sum, const v1::Consumption& more);

  EventLoop& loop_;
  Report report_;
  double grants_ = 0;
  v1::Consumption used_;
  std::map<std::string, double> incidents_ = rpc::no_incidents(v1::Incident::RECLAIMED);
  std::map<std::tuple<std::uint32_t, std::string, int>, v1::Incident> unsent_;
  Subscription flush_;
};

}  // namespace fallow::executor
