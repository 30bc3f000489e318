#include "executor/process/output.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

constexpr std::size_t kTailBytes = 2048;

std::string_view last(std::string_view text, std::size_t count) {
  return text.substr(text.size() - std::min(text.size(), count));
}

}  // namespace

std::string Output::add(std::string_view bytes) {
  tail_ += last(bytes, kTailBytes);
  tail_ = std::string(last(tail_, kTailBytes));

  std::string lines;
  while (!bytes.empty()) {
    const std::size_t length =
        std::min({bytes.find('\n'), bytes.size(), kLongestLine - line_.size()});
    line_ += bytes.substr(0, length);
    bytes.remove_prefix(length);
    if (bytes.empty()) break;
    if (bytes.front() == '\n') bytes.remove_prefix(1);
    end_line(lines);
  }
  return lines;
}

std::string Output::finish() {
  std::string lines;
  if (!line_.empty()) end_line(lines);
  return lines;
}

void Output::end_line(std::string& lines) {
  if (line_.ends_with('\r')) line_.pop_back();
  lines += printable(line_, "\t") + "\n";
  line_.clear();
}

std::string Output::tail() const {
  std::vector<std::string> lines = split(trim(tail_), '\n');
  lines.erase(lines.begin(),
              lines.end() - static_cast<std::ptrdiff_t>(std::min(lines.size(), kTailLines)));
  return printable(join(lines, "\n"), "\n\t");
}

}  // namespace fallow::executor
