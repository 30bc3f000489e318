#pragma once

#include <optional>
#include <string>

namespace fallow::rpc {

/// Who made a request.
struct Caller {
  std::string user;
};

/// Decides who may talk to a daemon. Thread-safe.
class Gate {
 public:
  explicit Gate(std::string key);

  /// Throws unless `authorization` holds the cluster's key.
  [[nodiscard]] Caller identify(const std::optional<std::string>& authorization) const;
  /// Throws unless this release can talk to a peer that states `version`.
  static void check_version(const std::optional<std::string>& version);

 private:
  std::string expected_;
  /// Whoever holds the key acts as the user who runs the daemon.
  Caller owner_;
};

}  // namespace fallow::rpc
