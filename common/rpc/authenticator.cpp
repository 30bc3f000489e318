#include "common/rpc/authenticator.hpp"

#include <unistd.h>

#include <charconv>

#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/rpc/munge.hpp"
#include "common/wire/frame.hpp"

namespace fallow::rpc {
namespace {

constexpr std::string_view kMunge = "Munge ";
/// A user may spend this much of the future's requests at once.
constexpr Duration kBurst = 2s;

}  // namespace

Access Access::read(Config& config) {
  Access access;
  access.is_site = config.read_choice("mode", {"personal", "site"}) == "site";
  if (access.is_site) config.check("mode", require_munge);
  config.read_path("key_file", access.key_file);
  config.read("munge_socket", access.munge_socket);
  config.read("requests_per_second", access.requests_per_second, 1, 1'000'000);
  return access;
}

void Authenticator::update(const Access& access) {
  const std::lock_guard lock(mutex_);
  access_.operators = access.operators;
  access_.requests_per_second = access.requests_per_second;
}

bool Authenticator::is_operator(UserId user) const {
  const std::lock_guard lock(mutex_);
  return user == 0 || user == geteuid() || access_.operators.contains(user);
}

bool Authenticator::asks_munge(const std::optional<std::string>& authorization) const {
  return access_.is_site && authorization && authorization->starts_with(kMunge);
}

Caller Authenticator::identify(const std::optional<std::string>& authorization) const {
  if (!authorization)
    fail(ErrorCode::unauthenticated, "the request carries no key and no credential");
  if (asks_munge(authorization)) {
    const auto [uid, gid] =
        check_credential(authorization->substr(kMunge.size()), access_.munge_socket);
    return {uid, gid, false, is_operator(uid)};
  }
  if (authorization->starts_with(kMunge)) {
    fail(ErrorCode::unauthenticated,
         "it is in personal mode, and takes only its key. Set key_file, not certificate");
  }
  if (!same_secret(*authorization, "Bearer " + key_))
    fail(ErrorCode::unauthenticated, "the key is not this cluster's");
  return {geteuid(), getegid(), true, true};
}

Authenticator::Permit Authenticator::admit(UserId user, Time now) {
  const std::lock_guard lock(mutex_);
  Allowance& allowance = allowances_[user];
  if (allowance.permit.use_count() > access_.open_requests) {
    throw too_busy(
        fmt::format("you have {} requests open, which is the limit. Wait for some to end",
                    access_.open_requests));
  }
  if (allowance.spent_until >= now + kBurst) {
    throw too_busy(
        fmt::format("you are past the limit of {} a second. Keep a lease for many calls",
                    counted(static_cast<std::uint64_t>(access_.requests_per_second), "request")));
  }
  allowance.spent_until =
      std::max(allowance.spent_until, now) + Duration(1s) / access_.requests_per_second;
  return allowance.permit;
}

void check_protocol(const std::optional<std::string>& spoken,
                    const std::optional<std::string>& release) {
  if (spoken == std::to_string(release ? wire::kVersion : 1)) return;
  if (!release)
    fail(ErrorCode::version_mismatch, "the request must have the header `fallow-protocol: 1`");
  fail(ErrorCode::version_mismatch,
       "the caller (Fallow {}) speaks protocol {}, and the daemon (Fallow {}) speaks {}. Upgrade "
       "the older one",
       printable(release->substr(0, 40)), printable(spoken.value_or("none").substr(0, 40)),
       FALLOW_VERSION, wire::kVersion);
}

}  // namespace fallow::rpc
