#include "common/net/port_range.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/net/address.hpp"

namespace fallow {
namespace {

bool listens_at(int fd, const IpAddress& address) {
  int is_listening = 0;
  socklen_t size = sizeof is_listening;
  if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &size) != 0 || is_listening == 0)
    return false;
  sockaddr_storage name{};
  size = sizeof name;
  auto* bound = reinterpret_cast<sockaddr*>(&name);
  if (getsockname(fd, bound, &size) != 0 || name.ss_family != address.get()->sa_family)
    return false;
  const IpAddress found(bound);
  return found.port() == address.port() && found.host() == address.host();
}

}  // namespace

PortRange PortRange::parse(std::string_view text) {
  if (text.empty()) return {};
  const std::size_t dash = text.find_first_of("-:");
  // Workers have no privileges, so the low ports are of no use.
  const int first = parse_number(trim(text.substr(0, dash)), 1024, 65535);
  const int last = dash == std::string_view::npos
                       ? first
                       : parse_number(trim(text.substr(dash + 1)), first, 65535);
  return {static_cast<std::uint16_t>(first), static_cast<std::uint16_t>(last)};
}

void PortRange::take_one(const std::function<void(std::uint16_t)>& take) const {
  const unsigned count = last < first ? 1U : last - first + 1U;
  const auto start = static_cast<unsigned>(random_number() % count);
  for (unsigned tried = 1;; ++tried) {
    try {
      return take(static_cast<std::uint16_t>(first + (start + tried) % count));
    } catch (const Error& error) {
      // Anything else would be the same on every port.
      if (first == 0 || error.code() != ErrorCode::system) throw;
      if (tried < count) continue;
      fail(ErrorCode::system, "no port from {} to {} is free ({}). Widen network.ports", first,
           last, error.what());
    }
  }
}

void stop_listening_at(const IpAddress& address) {
  for (const int fd : open_descriptors()) {
    if (!listens_at(fd, address)) continue;
    // A socket that is only shut down would wake the library's every wait.
    if (dup3(EventFd().get(), fd, O_CLOEXEC) < 0) fail_errno("free a port");
    return;
  }
}

}  // namespace fallow
