#pragma once

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

#include "common/base/users.hpp"
#include "common/cli/command_line.hpp"
#include "common/cli/table.hpp"

/// What the commands that print a table or JSON share.
namespace fallow::cli {

using Json = nlohmann::ordered_json;

/// The user database may be slow, so each name is looked up once.
class Names {
 public:
  const std::string& of(UserId uid) {
    if (!known_.contains(uid)) known_[uid] = user_name(uid);
    return known_[uid];
  }

 private:
  std::map<UserId, std::string> known_;
};

inline int print(const Json& entries, const Table& table, bool as_json) {
  fmt::print("{}", as_json ? entries.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"
                           : table.text());
  return 0;
}

inline void add_listing(const CommandLine& line, int (*list)(bool as_json)) {
  const auto as_json = std::make_shared<bool>(false);
  line.flag("--json", *as_json, "Print it as JSON");
  line.action([as_json, list] { return list(*as_json); });
}

/// Null for what is empty.
inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace fallow::cli
