#pragma once

#include "manager/scheduler/inventory.hpp"
#include "manager/scheduler/user_holdings.hpp"

namespace fallow::manager {

/// Names a request for as long as it is open. Later requests have higher request ids.
enum class RequestId : std::uint64_t {};

struct LeaseName {
  UserId user = 0;
  std::string id;
  std::string label{};
  std::string account{};
};

struct Request {
  LeaseName lease;
  WorkerSpec spec{};
  unsigned workers = 1;
  unsigned min_workers = 1;
  Duration time_limit{};  ///< 0 asks for the longest.
  Duration wait{};
  bool refill = false;
  std::set<std::string> avoid{};  ///< Nodes to use only if there is no room elsewhere.
  Duration call_length{};
  NodeSelector selector{};
};

/// A request that still lacks workers.
struct OpenRequest {
  Request request;
  unsigned missing = 0;
  bool begun = false;
  Time deadline;  ///< For min_workers; once begun, the lease's end.

  /// The fewest workers that are of use to it now.
  [[nodiscard]] unsigned least() const { return begun ? 1 : request.min_workers; }
};

/// The open requests, indexed by user, by the nodes that they may use, and by deadline.
class RequestQueue {
 public:
  /// One user's requests, in order: leases that cannot start come before leases that would grow,
  /// and then the oldest.
  using Line = std::set<std::pair<bool, RequestId>>;

  void add(RequestId id, const Request& request, Time deadline);
  void remove(RequestId id);
  /// From now on the request only grows its lease, which ends at `ends`.
  void begin(RequestId id, Time ends);
  void set_deadline(RequestId id, Time deadline);
  void count_granted(RequestId id, unsigned workers) { open_.at(id).missing -= workers; }

  [[nodiscard]] bool contains(RequestId id) const { return open_.contains(id); }
  [[nodiscard]] const OpenRequest& at(RequestId id) const { return open_.at(id); }
  [[nodiscard]] bool wants_memory_alone() const { return open_for_memory_ > 0; }
  [[nodiscard]] const auto& all() const { return open_; }
  [[nodiscard]] const auto& by_user() const { return lines_; }
  [[nodiscard]] const auto& by_selector() const { return by_selector_; }
  [[nodiscard]] const auto& by_deadline() const { return deadlines_; }

 private:
  std::map<RequestId, OpenRequest> open_;
  std::size_t open_for_memory_ = 0;
  std::map<UserId, Line> lines_;
  std::map<NodeSelector, std::map<UserId, std::set<RequestId>>> by_selector_;
  std::set<std::pair<Time, RequestId>> deadlines_;
};

}  // namespace fallow::manager
