#include "common/http/tokens.hpp"

#include <openssl/hmac.h>

#include <array>

#include "common/base/fail.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::http {
namespace {

/// The claim, with its HMAC-SHA-256 after a dot.
std::string sealed(const std::string& key, const std::string& claim) {
  std::array<char, 32> seal{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(claim.data()), claim.size(),
           reinterpret_cast<unsigned char*>(seal.data()), nullptr) == nullptr)
    fail(ErrorCode::system, "OpenSSL cannot make a token: check its configuration");
  return claim + "." + to_hex({seal.data(), seal.size()});
}

}  // namespace

std::string metrics_token(const std::string& key) { return sealed(key, "fallow-metrics-v1"); }

std::string page_token(const std::string& key, UserId user, std::int64_t until) {
  return sealed(key, fmt::format("fallow-page-v1.{}.{}", user, until));
}

std::optional<UserId> holder_of(const std::string& token, const std::string& key,
                                std::int64_t now) {
  const std::vector<std::string> fields = split(token, '.');
  if (fields.size() != 4) return {};
  const auto user = to_number<UserId>(fields[1]);
  const auto until = to_number<std::int64_t>(fields[2]);
  if (!user || !until || now >= *until || !same_secret(token, page_token(key, *user, *until)))
    return {};
  return user;
}

}  // namespace fallow::http
