#include "common/cli/table.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace fallow {
namespace {

std::size_t width_of(const std::string& cell) {
  const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
  return static_cast<std::size_t>(std::ranges::count_if(cell, starts_character));
}

}  // namespace

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    to_right_.push_back(heading.starts_with('>'));
    if (to_right_.back()) heading.erase(0, 1);
  }
  add(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
  cells.resize(to_right_.size());
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::text() const {
  std::vector<std::size_t> widths(to_right_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string result;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += to_right_[i] ? padding : row[i];
      line += to_right_[i] ? row[i] : padding;
      line += "  ";
    }
    result += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return result;
}

std::string Table::csv() const {
  std::string result;
  for (std::vector<std::string> row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (!to_right_[i] && trim(row[i]).find_first_of("=+-@") == 0) row[i].insert(0, "'");
      // Some spreadsheets split at semicolons.
      if (row[i].find_first_of(",;\"") != std::string::npos)
        row[i] = '"' + join(split(row[i], '"'), "\"\"") + '"';
    }
    result += join(row, ",") + "\r\n";
  }
  return result;
}

}  // namespace fallow
