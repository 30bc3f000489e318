#include "manager/scheduler/user_holdings.hpp"

namespace fallow::manager {

void UserHoldings::close_request(UserId user) {
  --holdings_.at(user).requests;
  forget_if_empty(user);
}

void UserHoldings::add(UserId user, const std::string& lease, const GrantRef& place,
                       const Resources& amount) {
  Holding& holding = holdings_[user];
  holding.held = {holding.held.cores + amount.cores, holding.held.memory + amount.memory};
  holding.last_served = ++servings_;
  holding.leases[lease].insert(place);
}

void UserHoldings::remove(UserId user, const std::string& lease, const GrantRef& place,
                          const Resources& amount) {
  Holding& holding = holdings_.at(user);
  holding.held = holding.held.less(amount);
  holding.leases.at(lease).erase(place);
  if (holding.leases.at(lease).empty()) holding.leases.erase(lease);
  forget_if_empty(user);
}

void UserHoldings::forget_if_empty(UserId user) {
  if (of(user).requests == 0 && of(user).leases.empty()) holdings_.erase(user);
}

const UserHoldings::Holding& UserHoldings::of(UserId user) const {
  static const Holding none;
  const auto found = holdings_.find(user);
  return found == holdings_.end() ? none : found->second;
}

std::set<GrantRef> UserHoldings::grants_of(UserId user, const std::string& lease) const {
  const auto found = of(user).leases.find(lease);
  return found == of(user).leases.end() ? std::set<GrantRef>() : found->second;
}

}  // namespace fallow::manager
