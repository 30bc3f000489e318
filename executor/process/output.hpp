#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "executor/process/last_output.hpp"

namespace fallow::executor {

/// Turns what a worker prints into whole, printable lines, and keeps the end of it for a crash
/// report. As on a terminal, text after a carriage return replaces its line. Such a line is a
/// progress bar, and is passed on as a line only once the worker has moved on from it.
class Output {
 public:
  static constexpr std::size_t kLongestLine = 4096;

  /// Returns the lines to pass on, each with its newline.
  std::string add(std::string_view bytes);
  /// Bars that are nested go down and up again at once. So after a while, call this for those that
  /// the cursor has left.
  std::string settle();
  [[nodiscard]] bool can_settle() const { return cursor_ > 0; }
  /// The same for what is left once the worker has ended.
  std::string finish();

  /// The bars as they are now, each with its newline.
  [[nodiscard]] std::string progress() const;
  [[nodiscard]] std::string tail() const { return last_.text(); }

 private:
  struct Row {
    std::string text{};
    bool is_bar = false;
  };

  void add_text(std::string_view text, std::string& lines);
  void add_newline(std::string& lines);
  void pass_on(std::size_t rows, std::string& lines);

  std::vector<Row> rows_{1};
  std::size_t cursor_ = 0;
  /// At the start of a row, the next text replaces it.
  enum class Column { within, after_return, after_newline } column_ = Column::within;
  LastOutput last_;
};

}  // namespace fallow::executor
