#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace fallow {

class IpAddress;

/// The ports that a firewall lets through. The default stands for any port.
struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = 0;

  /// Reads "50000-50100", one port, or "" for any.
  static PortRange parse(std::string_view text);

  /// Runs `take` on one port after another, from a random one, until it does not throw.
  void take_one(const std::function<void(std::uint16_t)>& take) const;

  void fields(auto& visit) { visit(first, last); }
};

/// Frees the TCP port on which a library in this process listens at `address`, and leaves it the
/// connections that it has. It is left a descriptor that is never ready.
void stop_listening_at(const IpAddress& address);

}  // namespace fallow
