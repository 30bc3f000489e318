#include "executor/daemon/output.hpp"

#include <fmt/core.h>

#include <utility>

#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

constexpr std::size_t kTailBytes = 2048;
/// What a line's label costs the client, so that empty lines are not free.
constexpr Bytes kLineCost = 32;

std::string_view last(std::string_view text, std::size_t count) {
  return text.substr(text.size() - std::min(text.size(), count));
}

}  // namespace

std::string Output::add(std::string_view bytes, Time now) {
  tail_ += last(bytes, kTailBytes);
  tail_ = std::string(last(tail_, kTailBytes));

  std::string lines;
  // Once a second, so that a flood comes out as runs of lines and not as scattered ones.
  if (const auto seconds = static_cast<Bytes>((now - topped_up_) / 1s); seconds > 0) {
    allowance_ = std::min(kBurst, allowance_ + seconds * kPerSecond);
    topped_up_ = now;
    note_dropped(lines);
  }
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
  note_dropped(lines);
  return lines;
}

void Output::end_line(std::string& lines) {
  if (is_dropping() || line_.size() + kLineCost > allowance_) {
    dropped_ += line_.size() + 1;
  } else {
    allowance_ -= line_.size() + kLineCost;
    if (line_.ends_with('\r')) line_.pop_back();
    lines += printable(line_, "\t") + "\n";
  }
  line_.clear();
}

void Output::note_dropped(std::string& lines) {
  if (!is_dropping()) return;
  lines += fmt::format("[{} of output dropped: the limit is {} a second]\n",
                       format_bytes(std::exchange(dropped_, 0)), format_bytes(kPerSecond));
}

std::string Output::tail() const {
  std::vector<std::string> lines = split(trim(tail_), '\n');
  lines.erase(lines.begin(),
              lines.end() - static_cast<std::ptrdiff_t>(std::min(lines.size(), kTailLines)));
  return printable(join(lines, "\n"), "\n\t");
}

}  // namespace fallow::executor
