#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "common/base/config.hpp"
#include "common/base/locations.hpp"
#include "common/base/users.hpp"

namespace fallow::rpc {

/// Who made a request.
struct Caller {
  UserId uid = 0;
  std::uint32_t gid = 0;
  /// Nodes do; in personal mode, so does the one user.
  bool holds_key = false;
  bool is_operator = false;
  std::string release{};
};

/// The config keys that say who may talk to a daemon.
struct Access {
  /// Users prove who they are with MUNGE. Otherwise whoever holds the key is the one user.
  bool is_site = false;
  std::string key_file = default_key_file();
  std::string munge_socket{};
  std::set<UserId> operators{};
  // For each user.
  int requests_per_second = 1000;
  int open_requests = 4096;

  static Access read(Config& config);
};

inline Error too_busy(const std::string& why) {
  return {ErrorCode::limit_exceeded, why, Error::Retry::later};
}

/// Decides who may talk to a daemon. Thread-safe.
class Authenticator {
 public:
  /// Counts among a user's open requests for as long as it is held.
  using Permit = std::shared_ptr<void>;

  Authenticator(Access access, std::string key)
      : access_(std::move(access)), key_(std::move(key)) {}

  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] bool is_site() const { return access_.is_site; }

  /// Takes the operators and the rate from a config that has been reloaded.
  void update(const Access& access);
  [[nodiscard]] bool is_operator(UserId user) const;

  /// Whether `identify` would wait for munged.
  [[nodiscard]] bool asks_munge(const std::optional<std::string>& authorization) const;
  /// Throws unless it is the cluster's key or, at a site, a good MUNGE credential.
  [[nodiscard]] Caller identify(const std::optional<std::string>& authorization) const;
  /// Throws if the user asks too often, or has too many requests open.
  Permit admit(UserId user, Time now);

 private:
  struct Allowance {
    Time spent_until;  ///< Each request spends its share of a second.
    Permit permit = std::make_shared<char>();
  };

  Access access_;
  std::string key_;
  mutable std::mutex mutex_;
  std::map<UserId, Allowance> allowances_;
};

/// Throws, naming both releases, unless the caller speaks our protocol. A caller that states no
/// release is not one of Fallow's programs, and speaks version 1: the package `fallow.v1`.
void check_protocol(const std::optional<std::string>& spoken,
                    const std::optional<std::string>& release);

}  // namespace fallow::rpc
