#pragma once

#include <optional>
#include <string>

#include "common/base/users.hpp"

/// What opens the daemons' HTTP routes. Tokens are derived from the cluster's key, which they do
/// not give away, so the daemons store none.
namespace fallow::http {

/// Opens every daemon's /metrics, and nothing else.
std::string metrics_token(const std::string& key);

/// Opens the page as `user` may see it, until a time in seconds since 1970.
std::string page_token(const std::string& key, UserId user, std::int64_t until);
/// Nothing if it is forged or has expired.
std::optional<UserId> holder_of(const std::string& token, const std::string& key, std::int64_t now);

}  // namespace fallow::http
