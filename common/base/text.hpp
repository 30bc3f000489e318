#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fallow {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
std::string replace_all(std::string text, std::string_view old, std::string_view replacement);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
void append(std::vector<std::string>& words, const std::vector<std::string>& more);

/// Nothing unless all of `text` is a number that fits.
template <class Number>
std::optional<Number> to_number(std::string_view text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

/// "1 core", "2 cores".
std::string counted(std::uint64_t count, std::string_view noun);

/// Valid UTF-8 with no control characters except those in `keep`: the rest become \xNN. Text from
/// users passes through this before it reaches a log, a terminal or a protobuf string.
std::string printable(std::string_view text, std::string_view keep = {});

/// `text` in quotes for a message: printable, and cut short if it is long.
std::string quote(std::string_view text);

/// `text` as one word of a shell command.
std::string shell_word(const std::string& text);

/// Passes `text` through if it can name a node or a lease, and throws if not.
std::string check_name(const std::string& text, std::string_view what);

/// The candidate that `word` is most likely a misspelling of, if any is close.
std::optional<std::string> nearest(std::string_view word,
                                   const std::vector<std::string>& candidates);

std::string to_hex(std::string_view bytes);

}  // namespace fallow
