#pragma once

#include <deque>
#include <string>

namespace fallow::executor {

/// What explains a worker's death, out of all that it has printed: its last lines, and of a crash
/// report the part that names the source lines. It knows the worker's own backtrace, Python's, and
/// the sanitizers'. It reads only text, and its memory is bounded.
class LastOutput {
 public:
  static constexpr std::size_t kOrdinaryLines = 10;

  /// A printable line, without its newline.
  void add(std::string_view line);
  [[nodiscard]] std::string text() const;

 private:
  enum class Section {
    none,
    backtrace,
    python,
    python_stack,
    python_rest,
    sanitizer,
    shadow_memory
  };
  enum class Verdict { ordinary, report, noise };
  struct Line {
    std::string text;
    bool is_of_report;
  };

  Verdict judge(std::string_view line);
  Verdict judge_python(std::string_view line);
  Verdict judge_sanitizer(std::string_view line);
  void drop_first(bool is_of_report);

  Section section_ = Section::none;
  std::size_t section_lines_ = 0;
  std::size_t frames_ = 0;  ///< Of the stack that is being printed.
  std::size_t lines_since_report_ = 0;
  std::size_t report_lines_ = 0;
  std::deque<Line> lines_;
};

}  // namespace fallow::executor
