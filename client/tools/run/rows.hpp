#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fallow::cli {

/// The values of one list, range or table, packed so that a million rows take little memory.
class Rows {
 public:
  Rows() = default;
  /// Each row's one value is its number.
  explicit Rows(std::vector<std::uint64_t> numbers) : numbers_(std::move(numbers)), width_(1) {}

  /// The numbers must ascend.
  void begin_row(std::uint64_t number) {
    numbers_.push_back(number);
    first_cells_.push_back(static_cast<std::uint32_t>(starts_.size() - 1));
  }
  void add_value(std::string_view value) {
    starts_.push_back(static_cast<std::uint32_t>(text_.append(value).size()));
  }
  /// It starts with no columns.
  void widen(std::size_t width) { width_ = std::max(width_, width); }

  [[nodiscard]] std::size_t size() const { return numbers_.size(); }
  [[nodiscard]] std::size_t width() const { return width_; }
  [[nodiscard]] std::uint64_t number(std::size_t row) const { return numbers_[row]; }
  /// Empty beyond the end of a short row.
  [[nodiscard]] std::string value(std::size_t row, std::size_t column) const {
    if (first_cells_.empty()) return std::to_string(numbers_[row]);
    const std::size_t cell = first_cells_[row] + column;
    const std::size_t end = row + 1 < size() ? first_cells_[row + 1] : starts_.size() - 1;
    return cell < end ? text_.substr(starts_[cell], starts_[cell + 1] - starts_[cell]) : "";
  }

 private:
  std::vector<std::uint64_t> numbers_;
  std::size_t width_ = 0;
  std::string text_;
  std::vector<std::uint32_t> starts_{0};    ///< Of each cell in the text, and the last one's end.
  std::vector<std::uint32_t> first_cells_;  ///< By row.
};

}  // namespace fallow::cli
