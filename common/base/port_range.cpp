#include "common/base/port_range.hpp"

#include "common/base/fail.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow {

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

}  // namespace fallow
