#include "client/tools/image/cmake_syntax.hpp"

#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

std::string take(std::string_view& text, std::size_t count) {
  std::string taken(text.substr(0, count));
  text.remove_prefix(taken.size());
  return taken;
}

/// [==[ and ]==], with any number of signs.
std::optional<std::string> take_brackets(std::string_view& text) {
  const std::size_t second = text.find_first_not_of('=', 1);
  if (!text.starts_with('[') || second == std::string_view::npos || text[second] != '[') return {};
  const std::string close = "]" + std::string(second - 1, '=') + "]";
  take(text, second + 1);
  std::string inside = take(text, text.find(close));
  take(text, close.size());
  return inside;
}

std::string take_word(std::string_view& text) {
  if (auto inside = take_brackets(text)) return *inside;
  if (!text.starts_with('"')) return take(text, text.find_first_of(" \t\r\n()#\"", 1));
  take(text, 1);
  std::size_t end = 0;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2U : 1U;
  std::string inside = take(text, end);
  take(text, 1);
  return inside;
}

}  // namespace

std::vector<CMakeCall> parse_cmake(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) take(text, 3);
  std::vector<CMakeCall> calls;
  std::string name;
  for (int depth = 0; !text.empty();) {
    const char next = text.front();
    if (std::string_view(" \t\r\n()#").find(next) == std::string_view::npos) {
      (depth == 0 ? name : calls.back().arguments.emplace_back()) = take_word(text);
      continue;
    }
    take(text, 1);
    if (next == '#' && !take_brackets(text)) take(text, text.find('\n'));
    if (next == '(' && depth++ == 0) calls.push_back({lower(name)});
    if (next == ')' && depth > 0) --depth;
  }
  return calls;
}

}  // namespace fallow::pack
