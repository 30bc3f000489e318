#pragma once

#include <variant>

#include "manager/scheduler/share_plan.hpp"

namespace fallow::manager {

// proto/fallow/v1/manager.proto describes these.
struct Survey {
  Duration min_run_time;
};
struct Yield {
  UserId for_user;
  std::vector<node::Yieldable> chosen;
};
struct YieldOver {};

struct NodeOrder {
  std::string node;
  std::variant<Survey, Yield, YieldOver> what;
};

/// Frees cores for the users who wait for their share, in rounds of one claim each. A round surveys
/// the nodes, since only they know which workers are idle; has the chosen workers yield; and keeps
/// those nodes for the claim until it has been granted. Granting stays the scheduler's job.
class ShareReclaimer {
 public:
  void on_yieldable(const std::string& node, std::vector<node::Yieldable> workers);
  /// It need not wait as long as claims that have been tried in vain.
  void on_new_request(Time now);
  /// Call it after any event, once all that fits has been granted. Returns whether more may now
  /// fit.
  bool advance(const Placement& placement, const RequestQueue& queue, bool may_begin, Time now);

  std::vector<NodeOrder> take_orders() { return std::exchange(orders_, {}); }
  [[nodiscard]] const Reservation& reservation() const { return reservation_; }
  [[nodiscard]] Time deadline() const { return deadline_; }

 private:
  enum class Phase { resting, surveying, yielding, granting };

  void survey(const Placement& placement, const RequestQueue& queue, Time now);
  void choose(const Placement& placement, const RequestQueue& queue, Time now);
  void rest(bool was_of_use, Time now);

  Phase phase_ = Phase::resting;
  Time deadline_ = Time::max();
  Time rests_until_;
  std::optional<Time> in_vain_since_;
  std::size_t next_claim_ = 0;  ///< So that claims that cannot be met keep no other waiting.
  std::set<std::string> unanswered_;
  YieldableByNode yieldable_;
  Reservation reservation_;
  std::uint64_t target_cores_ = 0;  ///< What the round's user holds once it has been of use.
  std::vector<NodeOrder> orders_;
};

}  // namespace fallow::manager
