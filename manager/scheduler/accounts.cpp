#include "manager/scheduler/accounts.hpp"

namespace fallow::manager {

void Accounts::close_request(UserId user) {
  --accounts_.at(user).requests;
  forget_if_empty(user);
}

void Accounts::add(UserId user, const std::string& lease, const Place& place,
                   const Resources& amount) {
  Account& account = accounts_[user];
  account.held = {account.held.cores + amount.cores, account.held.memory + amount.memory};
  account.last_served = ++servings_;
  account.leases[lease].insert(place);
}

void Accounts::remove(UserId user, const std::string& lease, const Place& place,
                      const Resources& amount) {
  Account& account = accounts_.at(user);
  account.held = account.held.less(amount);
  account.leases.at(lease).erase(place);
  if (account.leases.at(lease).empty()) account.leases.erase(lease);
  forget_if_empty(user);
}

void Accounts::forget_if_empty(UserId user) {
  if (of(user).requests == 0 && of(user).leases.empty()) accounts_.erase(user);
}

const Accounts::Account& Accounts::of(UserId user) const {
  static const Account none;
  const auto found = accounts_.find(user);
  return found == accounts_.end() ? none : found->second;
}

std::set<Place> Accounts::places_of(UserId user, const std::string& lease) const {
  const auto found = of(user).leases.find(lease);
  return found == of(user).leases.end() ? std::set<Place>() : found->second;
}

}  // namespace fallow::manager
