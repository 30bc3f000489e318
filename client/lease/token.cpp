#include "client/lease/token.hpp"

#include "common/base/digest.hpp"
#include "common/base/text.hpp"
#include "common/wire/codec.hpp"

namespace fallow::client {
namespace {

constexpr std::string_view kFormat = "fallow-token-1:";
constexpr std::size_t kCheckDigits = 8;

std::string check_digits(std::string_view digits) { return sha256(digits).substr(0, kCheckDigits); }

}  // namespace

std::string Token::text() const {
  const std::string digits = to_hex(wire::encode(*this));
  return std::string(kFormat) + digits + check_digits(digits);
}

Token Token::parse(std::string_view text) {
  text = trim(text.substr(0, text.find('\0')));
  // No message quotes it: it holds the lease's secret.
  if (!text.starts_with(kFormat)) {
    fail(ErrorCode::invalid_argument,
         "that is not a lease's token, or is one of a later Fallow. Pass what token() gave");
  }
  text.remove_prefix(kFormat.size());
  const std::string_view digits = text.substr(0, text.size() - std::min(text.size(), kCheckDigits));
  if (text.substr(digits.size()) != check_digits(digits))
    fail(ErrorCode::invalid_argument, "the token is cut short or damaged. Send the whole of it");
  std::string bytes;
  for (std::size_t i = 0; i + 2 <= digits.size(); i += 2) {
    unsigned byte = 0;
    std::from_chars(&digits[i], &digits[i] + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return wire::decode<Token>(bytes);
}

}  // namespace fallow::client
