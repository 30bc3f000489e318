#include "client/tools/cli/lines.hpp"

#include "client/tools/cli/files.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {

std::vector<Line> read_lines(const std::string& path) {
  const InputFile file(path, limits::kList);
  std::string_view text = file.text();
  if (text.find('\0') != std::string_view::npos) {
    fail(ErrorCode::invalid_argument,
         "{} has zero bytes, as UTF-16 and the output of `find -print0` have. It must be UTF-8 "
         "text, with one entry to a line",
         quote(path));
  }
  std::vector<Line> lines;
  for (std::size_t number = 1; !text.empty(); ++number) {
    // Joined files have one each.
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    if (line.size() > limits::kLine) {
      fail(ErrorCode::invalid_argument, "line {} of {} is longer than {}. Put one entry on a line",
           number, quote(path), format_bytes(limits::kLine));
    }
    if (!trim(line).empty()) lines.push_back({number, std::string(line)});
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  }
  if (lines.empty())
    notice(fmt::format("{} lists nothing", path == "-" ? "standard input" : quote(path)));
  return lines;
}

}  // namespace fallow::cli
