#include "manager/scheduler/share_reclaimer.hpp"

#include <algorithm>

namespace fallow::manager {
namespace {

constexpr Duration kShortestRest = 50ms;
constexpr Duration kLongestRest = 2s;
constexpr Duration kAnswersWithin = 500ms;
/// By then clients have given up the paused workers that they do not need, whose memory the claim
/// would otherwise go without.
constexpr Duration kYieldsWithin = 100ms;
constexpr Duration kGrantedWithin = 500ms;
/// In one round, since each plan may look at every worker of the cluster.
constexpr std::size_t kMostTried = 4;

}  // namespace

void ShareReclaimer::on_yieldable(const std::string& node, std::vector<node::Yieldable> workers) {
  if (unanswered_.erase(node) > 0) yieldable_[node] = std::move(workers);
}

void ShareReclaimer::on_new_request(Time now) {
  in_vain_since_.reset();
  rests_until_ = std::min(rests_until_, now + kShortestRest);
}

bool ShareReclaimer::advance(const Placement& placement, const RequestQueue& queue, bool may_begin,
                             Time now) {
  switch (phase_) {
    case Phase::resting:
      deadline_ = Time::max();
      if (may_begin && placement.holdings().all().size() > 1) survey(placement, queue, now);
      return false;
    case Phase::surveying:
      if (unanswered_.empty() || now >= deadline_) choose(placement, queue, now);
      return false;
    case Phase::yielding:
      if (now < deadline_) return false;
      phase_ = Phase::granting;
      deadline_ = now + kGrantedWithin;
      reservation_.is_open = true;
      return true;
    case Phase::granting: break;
  }
  const UserHoldings& holdings = placement.holdings();
  const bool is_served = holdings.of(reservation_.user).held.cores >= target_cores_;
  if (!is_served && now < deadline_ && holdings.all().contains(reservation_.user)) return false;
  for (const std::string& node : std::exchange(reservation_, {}).nodes)
    orders_.push_back({node, YieldOver()});
  rest(is_served, now);
  return true;
}

void ShareReclaimer::survey(const Placement& placement, const RequestQueue& queue, Time now) {
  if (now < rests_until_) {
    deadline_ = rests_until_;
    return;
  }
  rests_until_ = now + kShortestRest;
  const std::vector<Claim> claims = placement.find_claims(queue);
  if (claims.empty()) {
    in_vain_since_.reset();
    next_claim_ = 0;
    return;
  }
  for (const std::string& node : placement.nodes_held_past_share()) {
    const auto could_use = [&](const Claim& claim) {
      return placement.could_use(claim.open.request, node);
    };
    if (std::ranges::none_of(claims, could_use)) continue;
    unanswered_.insert(node);
    orders_.push_back({node, Survey{placement.policy().min_run_time}});
  }
  if (unanswered_.empty()) return;
  phase_ = Phase::surveying;
  deadline_ = now + kAnswersWithin;
}

void ShareReclaimer::choose(const Placement& placement, const RequestQueue& queue, Time now) {
  unanswered_.clear();
  const YieldableByNode yieldable = std::exchange(yieldable_, {});
  const std::vector<Claim> claims = placement.find_claims(queue);
  for (std::size_t tried = 0; tried < std::min(claims.size(), kMostTried); ++tried) {
    const Claim& claim = claims[next_claim_++ % claims.size()];
    SharePlan plan = plan_share(claim, placement.share().cores, yieldable, placement);
    if (plan.chosen.empty()) continue;
    const Request& request = claim.open.request;
    reservation_ = {.user = request.lease.user};
    for (auto& [node, chosen] : plan.chosen) {
      reservation_.nodes.insert(node);
      orders_.push_back({node, Yield{request.lease.user, std::move(chosen)}});
    }
    target_cores_ = placement.holdings().of(request.lease.user).held.cores +
                    std::uint64_t{plan.workers} * request.spec.cores;
    phase_ = Phase::yielding;
    deadline_ = now + kYieldsWithin;
    return;
  }
  rest(false, now);
}

/// What cannot be had now may be once workers have run for long enough, or are idle. Neither is an
/// event.
void ShareReclaimer::rest(bool was_of_use, Time now) {
  phase_ = Phase::resting;
  if (was_of_use) {
    in_vain_since_.reset();
    next_claim_ = 0;
  }
  if (!was_of_use && !in_vain_since_) in_vain_since_ = now;
  deadline_ = rests_until_ =
      was_of_use ? now : now + std::clamp((now - *in_vain_since_) / 8, kShortestRest, kLongestRest);
}

}  // namespace fallow::manager
