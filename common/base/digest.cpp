#include "common/base/digest.hpp"

#include <openssl/evp.h>

#include <array>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow {
namespace {

void check(bool done) {
  if (!done) fail(ErrorCode::system, "OpenSSL cannot compute SHA-256: check its configuration");
}

}  // namespace

Digest::Digest() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Digest::add(std::string_view data) {
  check(EVP_DigestUpdate(context_.get(), data.data(), data.size()) == 1);
}

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  check(EVP_DigestFinal_ex(context_.get(), bytes.data(), &size) == 1);
  return to_hex({reinterpret_cast<const char*>(bytes.data()), size});
}

std::string sha256(std::string_view data) {
  Digest digest;
  digest.add(data);
  return digest.finish();
}

}  // namespace fallow
