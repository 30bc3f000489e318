#pragma once

#include <cstdint>
#include <optional>
#include <string>

/// The user database, which may be across a slow network: never ask it from a daemon's loop.
namespace fallow {

using UserId = std::uint32_t;

struct Account {
  UserId uid = 0;
  std::string name;
  std::string home;
};

std::optional<Account> find_account(UserId uid);
/// The number, if there is no name.
std::string user_name(UserId uid);
/// Reads a name or a number. Throws if it is neither.
UserId parse_user(const std::string& text);

}  // namespace fallow
