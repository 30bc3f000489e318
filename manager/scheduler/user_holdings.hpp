#pragma once

#include <limits>
#include <map>
#include <set>
#include <string>

#include "common/base/units.hpp"
#include "common/base/users.hpp"

namespace fallow::manager {

enum class GrantId : std::uint64_t {};

/// An amount of cores and memory.
struct Resources {
  std::uint64_t cores = 0;
  Bytes memory = 0;

  [[nodiscard]] bool fits_in(const Resources& room) const {
    return cores <= room.cores && memory <= room.memory;
  }
  /// What is left of this after `used`.
  [[nodiscard]] Resources less(const Resources& used) const {
    return {cores - std::min(cores, used.cores), memory - std::min(memory, used.memory)};
  }
};

inline constexpr Resources kUnlimited{std::numeric_limits<std::uint64_t>::max(),
                                      std::numeric_limits<Bytes>::max()};

/// The most that a user may hold at once.
struct Quotas {
  Resources everyone = kUnlimited;
  std::map<UserId, Resources> users{};

  [[nodiscard]] const Resources& of(UserId user) const {
    const auto found = users.find(user);
    return found == users.end() ? everyone : found->second;
  }
};

/// A grant, with its node.
using GrantRef = std::pair<std::string, GrantId>;

/// What each user holds or waits for. A user with neither has no entry.
class UserHoldings {
 public:
  struct Holding {
    Resources held;
    unsigned requests = 0;
    std::uint64_t last_served = 0;
    std::map<std::string, std::set<GrantRef>> leases;
  };

  void open_request(UserId user) { ++holdings_[user].requests; }
  void close_request(UserId user);
  void add(UserId user, const std::string& lease, const GrantRef& place, const Resources& amount);
  void change(UserId user, const Resources& before, const Resources& after) {
    const Resources rest = of(user).held.less(before);
    holdings_.at(user).held = {rest.cores + after.cores, rest.memory + after.memory};
  }
  void remove(UserId user, const std::string& lease, const GrantRef& place,
              const Resources& amount);

  [[nodiscard]] const Holding& of(UserId user) const;
  [[nodiscard]] const std::map<UserId, Holding>& all() const { return holdings_; }
  [[nodiscard]] std::set<GrantRef> grants_of(UserId user, const std::string& lease) const;

 private:
  void forget_if_empty(UserId user);

  std::map<UserId, Holding> holdings_;
  std::uint64_t servings_ = 0;
};

}  // namespace fallow::manager
