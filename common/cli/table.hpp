#pragma once

#include <string>
#include <vector>

namespace fallow {

/// Rows of text in aligned columns, for a terminal.
class Table {
 public:
  /// A heading that starts with '>' is that of a right-aligned column.
  explicit Table(std::vector<std::string> headings);

  void add(std::vector<std::string> cells);
  [[nodiscard]] std::string text() const;
  /// RFC 4180. Text that a spreadsheet would take for a formula gets an apostrophe in front.
  [[nodiscard]] std::string csv() const;

 private:
  std::vector<bool> to_right_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace fallow
