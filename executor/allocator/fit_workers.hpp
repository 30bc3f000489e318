#pragma once

#include "executor/allocator/reclaim_plan.hpp"

/// Joins the plans to the node's sessions, which are by grant. The simulation has its own type for
/// them.
namespace fallow::executor {

WorkerView view_of(const auto& sessions) {
  WorkerView view{
      [&](WorkerRef worker) { return sessions.at(worker.first)->facts_of(worker.second); },
      [&](WorkerRef worker) { return sessions.at(worker.first)->use_of(worker.second); }};
  for (const auto& [grant, session] : sessions) {
    for (const unsigned worker : session->leaving()) view.settling.insert({grant, worker});
    for (const unsigned worker : session->freezing()) view.settling.insert({grant, worker});
  }
  return view;
}

/// Carries out `plan_reclaim`. `why` and `grace` are for the workers that jobs displace.
void fit_workers(NodeAllocator& allocator, const auto& sessions, const std::string& why,
                 Duration grace, const std::function<void(const Grant&)>& on_changed,
                 const std::set<WorkerRef>& chosen = {}) {
  for (const ReclaimStep& step : plan_reclaim(allocator, view_of(sessions), chosen)) {
    const auto [grant, worker] = step.worker;
    auto& session = *sessions.at(grant);
    switch (step.kind) {
      case ReclaimStep::Kind::end: session.reclaim(worker, why, grace); break;
      case ReclaimStep::Kind::pause: session.pause(worker, why); break;
      case ReclaimStep::Kind::yield:
        if (const auto& other = step.yields_to) {
          session.yield(
              worker, "a paused worker of its lease needs the cores",
              allocator.admitted().at(other->first).paused.at(other->second).is_for_share);
        } else {
          session.yield(worker, "another user needs their share of the cores", true);
        }
        break;
      case ReclaimStep::Kind::run:
        allocator.place(step.worker, step.cores);
        session.on_placed(worker);
        on_changed(allocator.admitted().at(grant));
    }
  }
}

}  // namespace fallow::executor
