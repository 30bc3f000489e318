#pragma once

#include <string>

/// TLS keys, all derived from the cluster's key. So that one file is all that a daemon needs, and
/// whoever holds it can tell a daemon of this cluster from an impostor. Everything is PEM.
namespace fallow::rpc {

/// What every daemon's certificate calls it, whatever its host.
inline constexpr const char* kDaemonName = "fallow";

/// The public certificate by which those who lack the key know the daemons. It lasts ten years.
std::string make_authority(const std::string& key);

struct DaemonIdentity {
  std::string private_key;
  std::string certificate;
};

DaemonIdentity make_daemon_identity(const std::string& key);

/// Throws `bad_config` unless the file holds a certificate that has not expired.
std::string read_authority(const std::string& path);
/// Whole days until it expires.
int days_left(const std::string& certificate);

}  // namespace fallow::rpc
