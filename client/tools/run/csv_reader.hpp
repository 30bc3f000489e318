#pragma once

#include <string>
#include <vector>

namespace fallow::cli {

/// Reads RFC 4180 with any separator, from what `decode_text` gives. It skips empty rows.
class CsvReader {
 public:
  struct Cell {
    std::string text{};
    bool is_quoted = false;
  };
  using Row = std::vector<Cell>;

  CsvReader(std::string_view text, char separator, std::size_t first_line)
      : rest_(text), separator_(separator), next_line_(first_line) {}

  /// Returns false at the end, or at a row whose quotes are wrong.
  bool next(Row& row);
  [[nodiscard]] bool is_at_end() const { return rest_.empty(); }
  /// On which that row began.
  [[nodiscard]] std::size_t line() const { return line_; }

 private:
  std::string_view rest_;
  char separator_;
  std::size_t next_line_;
  std::size_t line_ = 0;
};

}  // namespace fallow::cli
