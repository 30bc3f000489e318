#pragma once

#include <string>

#include "common/base/clock.hpp"
#include "common/base/handle.hpp"

namespace fallow::cli {

/// A bar on the last line of standard error, if that is a terminal.
class Progress : NonMovable {
 public:
  struct Counts {
    std::size_t total = 0;
    std::size_t done = 0;  ///< The failures too.
    std::size_t failed = 0;
    std::size_t workers = 0;
    std::size_t paused = 0;  ///< Of those.
  };

  /// So many are done already, which says nothing of the rate.
  explicit Progress(std::size_t done_before = 0);
  ~Progress() { hide(); }

  [[nodiscard]] bool is_due() const { return is_on_ && Clock::now() >= next_; }
  void show(const Counts& counts);
  /// Makes way for other output.
  void hide();

  /// At most `width` characters.
  static std::string draw(const Counts& counts, Duration elapsed, std::size_t width,
                          std::size_t done_before = 0);

 private:
  std::size_t done_before_;
  bool is_on_;
  bool is_shown_ = false;
  Time began_ = Clock::now();
  Time next_;
};

}  // namespace fallow::cli
