#pragma once

#include <string>
#include <string_view>

namespace fallow::executor {

/// Turns what a worker prints into whole, printable lines, and keeps the end of it for a crash
/// report.
class Output {
 public:
  static constexpr std::size_t kLongestLine = 4096;
  static constexpr std::size_t kTailLines = 10;

  /// Returns the lines to pass on, each with its newline.
  std::string add(std::string_view bytes);
  /// The same for what is left once the worker has ended.
  std::string finish();

  [[nodiscard]] std::string tail() const;

 private:
  void end_line(std::string& lines);

  std::string line_;
  std::string tail_;
};

}  // namespace fallow::executor
