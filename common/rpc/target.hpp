#pragma once

#include <cstdint>
#include <string>

#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/net/address.hpp"

/// The addresses of daemons.
namespace fallow::rpc {

inline constexpr std::uint16_t kDefaultPort = 7470;

/// Turns HOST, HOST:PORT, /PATH, unix:PATH or unix-abstract:NAME into the form that gRPC takes.
/// Throws if it is none of them.
std::string parse_target(const std::string& text, std::uint16_t usual_port = kDefaultPort);

/// Whether only this machine can reach `target`.
bool is_local(const std::string& target);

/// `target`, with this machine's name in place of an address that stands for all of its own.
std::string reachable_form(const std::string& target);

/// The address of this machine from which `target` is reached.
IpAddress address_towards(const std::string& target);

/// With their ports. A Unix socket has none. Throws if the name does not resolve.
std::vector<IpAddress> addresses_of(const std::string& target);

struct BindAddress {
  std::string target;
  std::string remark{};  ///< Why it is not the one that was asked for.
};

/// Where to listen, for others to reach us at `target`. To a machine, its own name often means
/// 127.0.1.1, or nothing.
BindAddress find_bind_address(const std::string& target);

/// The right to listen at a target. gRPC would take over a Unix socket that another daemon is
/// using, and gives no reason when it cannot bind.
class TargetClaim : NonMovable {
 public:
  /// A Unix socket is its owner's alone, unless `is_public`.
  explicit TargetClaim(const std::string& target, bool is_public = false);
  ~TargetClaim();

  /// Once the socket exists, lets every user connect to a public one.
  void share() const;

 private:
  void claim_path(const std::string& path);

  bool is_public_;
  std::string socket_path_;
  Fd lock_;
};

}  // namespace fallow::rpc
