#include "client/tools/cli/lines.hpp"

#include <locale>

#include "client/tools/cli/files.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

const auto& utf16_codec() {
  return std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic());
}

std::string from_utf16(std::string_view bytes, const std::string& path) {
  const std::size_t high = bytes.starts_with('\xFE') ? 0 : 1;
  std::u16string units(bytes.size() / 2, u'\0');
  for (std::size_t i = 0; i < units.size(); ++i)
    units[i] = static_cast<char16_t>(static_cast<unsigned char>(bytes[2 * i + high]) << 8 |
                                     static_cast<unsigned char>(bytes[2 * i + 1 - high]));
  std::u8string text(3 * units.size(), u8'\0');
  std::mbstate_t state{};
  const char16_t* const last = units.data() + units.size();
  const char16_t* read = nullptr;
  char8_t* written = nullptr;
  utf16_codec().out(state, units.data(), last, read, text.data(), text.data() + text.size(),
                    written);
  if (read != last || bytes.size() % 2 != 0)
    fail(ErrorCode::invalid_argument, "{} is damaged UTF-16. Save it again, as UTF-8",
         input_name(path));
  return {text.data(), written};
}

}  // namespace

std::string input_name(const std::string& path) {
  return path == "-" ? "standard input" : quote(path);
}

std::string decode_text(std::string_view bytes, const std::string& path) {
  std::string converted;
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    bytes = converted = from_utf16(bytes, path);
  if (bytes.find('\0') != std::string_view::npos) {
    fail(ErrorCode::invalid_argument,
         "{} has zero bytes, as a workbook, UTF-16 with no byte-order mark and the output of "
         "`find -print0` have. Save it as UTF-8 text, with one entry to a line",
         input_name(path));
  }
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    // Joined files have one each.
    if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
    std::size_t size = 0;
    while (size < bytes.size() && bytes[size] != '\n' && bytes[size] != '\r') ++size;
    text.append(bytes.substr(0, size)).push_back('\n');
    bytes.remove_prefix(size);
    bytes.remove_prefix(bytes.starts_with("\r\n") ? 2 : std::min<std::size_t>(bytes.size(), 1));
  }
  return text;
}

bool is_utf8(std::string_view text) {
  std::mbstate_t state{};
  const auto* first = reinterpret_cast<const char8_t*>(text.data());
  return std::cmp_equal(utf16_codec().length(state, first, first + text.size(), text.size() + 1),
                        text.size());
}

void for_each_line(std::string_view bytes, const std::string& path,
                   const std::function<void(std::size_t, std::string_view)>& take) {
  const std::string decoded = decode_text(bytes, path);
  bool has_any = false;
  std::string_view text = decoded;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (line.size() > limits::kLine) {
      fail(ErrorCode::invalid_argument, "line {} of {} is longer than {}. Put one entry on a line",
           number, input_name(path), format_bytes(limits::kLine));
    }
    text.remove_prefix(line.size() + 1);
    if (trim(line).empty()) continue;
    take(number, line);
    has_any = true;
  }
  if (!has_any) notice(input_name(path) + " lists nothing");
}

std::vector<Line> read_lines(const std::string& path) {
  std::vector<Line> lines;
  for_each_line(InputFile(path, limits::kList).text(), path,
                [&](std::size_t number, std::string_view text) {
                  lines.push_back({number, std::string(text)});
                });
  return lines;
}

}  // namespace fallow::cli
