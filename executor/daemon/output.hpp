#pragma once

#include <string>
#include <string_view>

#include "common/base/units.hpp"

namespace fallow::executor {

/// Turns what a worker prints into whole, printable lines at a bounded rate, and keeps the end of
/// it for a crash report. The clock is passed in.
class Output {
 public:
  static constexpr Bytes kPerSecond = 64 * kKiB;
  static constexpr Bytes kBurst = 256 * kKiB;
  static constexpr std::size_t kLongestLine = 4096;
  static constexpr std::size_t kTailLines = 10;

  /// Returns the lines to pass on, each with its newline.
  std::string add(std::string_view bytes, Time now);
  /// The same for what is left once the worker has ended.
  std::string finish();

  [[nodiscard]] bool is_dropping() const { return dropped_ > 0; }
  /// The last lines, even if they were dropped.
  [[nodiscard]] std::string tail() const;

 private:
  void end_line(std::string& lines);
  void note_dropped(std::string& lines);

  std::string line_;
  std::string tail_;
  Bytes allowance_ = kBurst;
  Time topped_up_;
  Bytes dropped_ = 0;
};

}  // namespace fallow::executor
