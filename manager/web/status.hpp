#pragma once

#include "manager/scheduler/scheduler.hpp"
#include "manager/usage/recorder.hpp"
#include "manager/web/event_log.hpp"

namespace fallow::manager {

/// A copy of all that the page and the metrics show, so that they are written off the loop.
struct Status {
  Time taken = Clock::now();
  v1::ListNodesReply nodes{};
  std::vector<LeaseSummary> leases{};
  std::string hold{};  ///< Why nothing is granted.
  EventLog event_log{};
  Recorder::Summary usage{};
  bool is_config_stale = false;
};

struct Viewer {
  std::optional<UserId> user{};  ///< A stranger has none.
  bool is_operator = false;

  [[nodiscard]] bool may_see(UserId owner) const { return is_operator || user == owner; }
};

/// What the page fetches.
std::string status_json(const Status& status, const Viewer& viewer,
                        const std::function<std::string(UserId)>& name_of);
std::string status_metrics(const Status& status);

}  // namespace fallow::manager
