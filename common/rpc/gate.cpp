#include "common/rpc/gate.hpp"

#include <unistd.h>

#include <charconv>

#include "common/base/fail.hpp"
#include "common/base/locations.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/wire/frame.hpp"

namespace fallow::rpc {

Gate::Gate(std::string key) : expected_("Bearer " + std::move(key)), owner_{user_name(geteuid())} {}

Caller Gate::identify(const std::optional<std::string>& authorization) const {
  if (!authorization) fail(ErrorCode::unauthenticated, "the request carries no key");
  if (!same_secret(*authorization, expected_)) {
    fail(ErrorCode::unauthenticated, "the key is not this cluster's");
  }
  return owner_;
}

void Gate::check_version(const std::optional<std::string>& version) {
  if (!version) {
    fail(ErrorCode::version_mismatch, "the request states no version: add `fallow-protocol: {}`",
         wire::kVersion);
  }
  std::uint32_t number = 0;
  std::from_chars(version->data(), version->data() + version->size(), number);
  if (number < wire::kOldestVersion || number > wire::kVersion) {
    fail(ErrorCode::version_mismatch,
         "the caller speaks protocol {}, and this daemon (Fallow " FALLOW_VERSION
         ") speaks {} to {}. Upgrade the older one",
         quote(*version), wire::kOldestVersion, wire::kVersion);
  }
}

}  // namespace fallow::rpc
