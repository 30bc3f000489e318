#include "common/rpc/certificates.hpp"

#include <fcntl.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <array>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::rpc {
namespace {

using PrivateKey = Handle<EVP_PKEY, EVP_PKEY_free>;
using Certificate = Handle<X509, X509_free>;

// The labels and the authority's name are part of the key's format: users' certificates rest on
// them.
constexpr std::string_view kAuthorityLabel = "fallow-v1 authority";
constexpr std::string_view kDaemonLabel = "fallow-v1 daemon";
constexpr const char* kAuthorityName = "Fallow cluster";

void expect(bool done) {
  if (!done) fail(ErrorCode::system, "OpenSSL cannot make a certificate: check its configuration");
}

const unsigned char* as_bytes(const char* text) {
  return reinterpret_cast<const unsigned char*>(text);
}

/// A P-256 key, whose scalar is HMAC-SHA-256 of the label under the cluster's key.
PrivateKey derive(const std::string& key, std::string_view label) {
  // RFC 5915's ECPrivateKey around 32 bytes. OpenSSL works out the public half as it reads it.
  std::array<unsigned char, 51> encoded{0x30, 0x31, 0x02, 0x01, 0x01, 0x04, 0x20};
  constexpr std::array<unsigned char, 12> kCurve{0xa0, 0x0a, 0x06, 0x08, 0x2a, 0x86,
                                                 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07};
  unsigned char* scalar = &encoded[7];
  expect(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), as_bytes(label.data()),
              label.size(), scalar, nullptr) != nullptr);
  *scalar &= 0x7f;  // Below the curve's order.
  std::ranges::copy(kCurve, scalar + 32);
  const unsigned char* cursor = encoded.data();
  PrivateKey result(d2i_PrivateKey(EVP_PKEY_EC, nullptr, &cursor, encoded.size()));
  expect(result != nullptr);
  return result;
}

void set_name(X509_NAME* name, const char* text) {
  expect(X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, as_bytes(text), -1, -1, 0) == 1);
}

template <class Write>
std::string to_pem(const Write& write) {
  const Handle<BIO, BIO_free> memory(BIO_new(BIO_s_mem()));
  expect(memory && write(memory.get()) == 1);
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<std::size_t>(size)};
}

struct Extension {
  int id;
  std::string value;
};

std::string issue(const char* subject, const PrivateKey& holder, const PrivateKey& authority,
                  int days, std::initializer_list<Extension> extensions) {
  const Certificate certificate(X509_new());
  X509* made = certificate.get();
  expect(made != nullptr && X509_set_version(made, 2) == 1 &&
         ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), random_number() >> 1) == 1 &&
         // From long ago, so that a node whose clock is behind is not turned away.
         ASN1_TIME_set(X509_getm_notBefore(made), 0) != nullptr &&
         X509_time_adj_ex(X509_getm_notAfter(made), days, 0, nullptr) != nullptr &&
         X509_set_pubkey(made, holder.get()) == 1);
  set_name(X509_get_subject_name(made), subject);
  set_name(X509_get_issuer_name(made), kAuthorityName);
  for (const Extension& wanted : extensions) {
    const Handle<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_nconf_nid(nullptr, nullptr, wanted.id, wanted.value.c_str()));
    expect(extension && X509_add_ext(made, extension.get(), -1) == 1);
  }
  expect(X509_sign(made, authority.get(), EVP_sha256()) > 0);
  return to_pem([made](BIO* out) { return PEM_write_bio_X509(out, made); });
}

}  // namespace

std::string make_authority(const std::string& key) {
  const PrivateKey authority = derive(key, kAuthorityLabel);
  return issue(kAuthorityName, authority, authority, 3653,
               {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                {NID_key_usage, "critical,keyCertSign"}});
}

DaemonIdentity make_daemon_identity(const std::string& key) {
  const PrivateKey own = derive(key, kDaemonLabel);
  return {to_pem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, own.get(), nullptr, nullptr, 0, nullptr, nullptr);
          }),
          issue(kDaemonName, own, derive(key, kAuthorityLabel), 36525,
                {{NID_subject_alt_name, std::string("DNS:") + kDaemonName},
                 {NID_ext_key_usage, "serverAuth"}})};
}

int days_left(const std::string& certificate) {
  const Handle<BIO, BIO_free> memory(
      BIO_new_mem_buf(certificate.data(), static_cast<int>(certificate.size())));
  const Certificate parsed(PEM_read_bio_X509(memory.get(), nullptr, nullptr, nullptr));
  int days = 0;
  int seconds = 0;
  expect(parsed && ASN1_TIME_diff(&days, &seconds, nullptr, X509_get0_notAfter(parsed.get())) == 1);
  return days;
}

std::string read_authority(const std::string& path) {
  try {
    const Fd file(check_system(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "open it"));
    const std::string text = read_all(file.get(), 64 * kKiB, "it");
    const Handle<BIO, BIO_free> memory(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
    const Certificate certificate(PEM_read_bio_X509(memory.get(), nullptr, nullptr, nullptr));
    if (!certificate)
      fail(ErrorCode::bad_config,
           "it holds no certificate. Copy the cluster.crt that `fallow keys` made");
    if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) <= 0) {
      fail(ErrorCode::bad_config, "it has expired. The operator renews it with `fallow keys`");
    }
    return to_pem([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
  } catch (const Error& error) {
    fail(ErrorCode::bad_config, "certificate {}: {}", quote(path), error.what());
  }
}

}  // namespace fallow::rpc
