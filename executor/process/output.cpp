#include "executor/process/output.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

constexpr std::size_t kMostRows = 16;
constexpr std::string_view kCursorUp = "\33[A";

/// Without the sequences that set a colour or erase the rest of the line.
std::string without_styles(std::string text) {
  for (std::size_t start = 0; (start = text.find("\33[", start)) != std::string::npos;) {
    const std::size_t end = text.find_first_not_of("0123456789;", start + 2);
    if (end != std::string::npos && (text[end] == 'm' || text[end] == 'K')) {
      text.erase(start, end + 1 - start);
    } else {
      ++start;
    }
  }
  text.erase(text.find_last_not_of(' ') + 1);
  return text;
}

}  // namespace

std::string Output::add(std::string_view bytes) {
  std::string lines;
  while (!bytes.empty()) {
    std::size_t length = 1;
    if (bytes.front() == '\n') {
      add_newline(lines);
    } else if (bytes.front() == '\r') {
      column_ = Column::after_return;
    } else if (cursor_ > 0 && bytes.starts_with(kCursorUp)) {
      --cursor_;
      length = kCursorUp.size();
    } else {
      length = std::min(bytes.find_first_of("\n\r\33", 1), bytes.size());
      add_text(bytes.substr(0, length), lines);
    }
    bytes.remove_prefix(length);
  }
  return lines;
}

void Output::add_text(std::string_view text, std::string& lines) {
  if (column_ != Column::within) rows_[cursor_] = {.is_bar = column_ == Column::after_return};
  column_ = Column::within;
  for (;;) {
    std::string& row = rows_[cursor_].text;
    const std::string_view part = text.substr(0, kLongestLine - row.size());
    row += part;
    text.remove_prefix(part.size());
    if (text.empty()) return;
    pass_on(cursor_ + 1, lines);
  }
}

void Output::add_newline(std::string& lines) {
  column_ = Column::after_newline;
  const Row& row = rows_[cursor_];
  const bool is_among_bars = row.is_bar || (row.text.empty() && rows_.size() > 1);
  if (!is_among_bars || cursor_ + 1 == kMostRows) return pass_on(cursor_ + 1, lines);
  if (++cursor_ == rows_.size()) rows_.emplace_back();
}

void Output::pass_on(std::size_t rows, std::string& lines) {
  for (std::size_t i = 0; i < rows; ++i) {
    Row& row = rows_[i];
    const std::string line = printable(row.is_bar ? without_styles(row.text) : row.text, "\t");
    if (line.empty() && row.is_bar) continue;  // It has been erased.
    last_.add(line);
    lines.append(line).append("\n");
  }
  rows_.erase(rows_.begin(), rows_.begin() + static_cast<std::ptrdiff_t>(rows));
  if (rows_.empty()) rows_.emplace_back();
  cursor_ -= std::min(cursor_, rows);
}

std::string Output::settle() {
  std::string lines;
  pass_on(cursor_, lines);
  return lines;
}

std::string Output::finish() {
  std::string lines;
  pass_on(rows_.size() - (rows_.back().text.empty() ? 1 : 0), lines);
  return lines;
}

std::string Output::progress() const {
  std::string bars;
  for (const Row& row : rows_) {
    const std::string bar = row.is_bar ? printable(without_styles(row.text), "\t") : "";
    if (!bar.empty()) bars.append(bar).append("\n");
  }
  return bars;
}

}  // namespace fallow::executor
