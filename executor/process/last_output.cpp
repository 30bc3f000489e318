#include "executor/process/last_output.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/wire/crash_report.hpp"

namespace fallow::executor {
namespace {

constexpr std::size_t kMostReportLines = 80;
constexpr std::size_t kFramesOfAStack = 12;
constexpr std::size_t kLongestKept = 1000;
/// A report whose end never comes must not take all later lines for its own.
constexpr std::size_t kLongestSanitizerReport = 1000;

bool mentions(std::string_view line, std::string_view part) {
  return line.find(part) != std::string_view::npos;
}

bool begins_sanitizer_report(std::string_view line) {
  return mentions(line, "Sanitizer") && (mentions(line, "ERROR: ") || mentions(line, "WARNING: "));
}

/// The frames of a worker, below the user's function.
bool is_workers_frame(std::string_view line) {
  return mentions(line, "fallow/_worker.py\"") || mentions(line, "fallow-worker+0x") ||
         mentions(line, "libfallow.so") || mentions(line, " fallow::worker::");
}

}  // namespace

void LastOutput::add(std::string_view line) {
  const Verdict verdict = judge(line);
  if (verdict == Verdict::noise) return;
  const bool is_of_report = verdict == Verdict::report;
  lines_.push_back({line.size() > kLongestKept
                        ? printable(line.substr(0, kLongestKept), "\t") + "..."
                        : std::string(line),
                    is_of_report});
  report_lines_ += is_of_report ? 1 : 0;
  lines_since_report_ = is_of_report ? 0 : lines_since_report_ + 1;
  // A worker that has gone on for so long did not die of what was reported.
  const std::size_t most = lines_since_report_ > 2 * kOrdinaryLines ? 0 : kMostReportLines;
  for (; report_lines_ > most; --report_lines_) drop_first(true);
  if (lines_.size() - report_lines_ > kOrdinaryLines) drop_first(false);
}

void LastOutput::drop_first(bool is_of_report) {
  lines_.erase(std::ranges::find(lines_, is_of_report, &Line::is_of_report));
}

LastOutput::Verdict LastOutput::judge(std::string_view line) {
  const auto begin = [this](Section section) {
    section_ = section;
    section_lines_ = frames_ = 0;
    return Verdict::report;
  };
  if (line.ends_with(wire::kBacktraceHeading)) return begin(Section::backtrace);
  if (mentions(line, "Fatal Python error: ")) return begin(Section::python);
  if (begins_sanitizer_report(line)) return begin(Section::sanitizer);
  ++section_lines_;
  switch (section_) {
    case Section::none: break;
    case Section::backtrace:
      if (line.starts_with("  #") || line.starts_with("  ...")) return Verdict::report;
      break;
    case Section::python:
    case Section::python_stack:
    case Section::python_rest:
      if (const Verdict verdict = judge_python(line); verdict != Verdict::ordinary) return verdict;
      break;
    case Section::sanitizer:
    case Section::shadow_memory:
      if (const Verdict verdict = judge_sanitizer(line); verdict != Verdict::ordinary)
        return verdict;
      break;
  }
  section_ = Section::none;
  return Verdict::ordinary;
}

/// Of all the threads, only the one that has crashed.
LastOutput::Verdict LastOutput::judge_python(std::string_view line) {
  if (line.starts_with("Current thread 0x") || line.starts_with("Stack (most recent")) {
    section_ = Section::python_stack;
    return Verdict::report;
  }
  if (line.starts_with("  ") && section_ == Section::python_stack) {
    // Below these there is only the worker's own start.
    if (is_workers_frame(line)) section_ = Section::python_rest;
    return section_ == Section::python_stack && ++frames_ <= kFramesOfAStack ? Verdict::report
                                                                             : Verdict::noise;
  }
  if (section_ == Section::python_stack) section_ = Section::python_rest;
  const bool is_of_dump = line.empty() || line.starts_with("  ") || line.starts_with("Thread 0x") ||
                          line.starts_with("Current thread's C stack") ||
                          line.starts_with("Python runtime state") ||
                          line.starts_with("Extension modules: ");
  // The list of modules may be cut into several lines.
  return is_of_dump || mentions(line, " (total: ") ? Verdict::noise : Verdict::ordinary;
}

LastOutput::Verdict LastOutput::judge_sanitizer(std::string_view line) {
  if (section_ == Section::shadow_memory) {
    const bool is_of_dump = line.empty() || line.starts_with("  ") || line.starts_with("=") ||
                            line.starts_with("Shadow byte");
    return is_of_dump ? Verdict::noise : Verdict::ordinary;
  }
  if (section_lines_ > kLongestSanitizerReport) return Verdict::ordinary;
  if (line.starts_with("SUMMARY: ")) section_ = Section::shadow_memory;
  if (!trim(line).starts_with('#')) {
    frames_ = 0;
    return line.empty() ? Verdict::noise : Verdict::report;
  }
  const bool is_ours = is_workers_frame(line) || wire::is_plumbing(line) ||
                       mentions(line, " __libc_start_") || mentions(line, " _start ");
  return !is_ours && ++frames_ <= kFramesOfAStack ? Verdict::report : Verdict::noise;
}

std::string LastOutput::text() const {
  std::string text;
  for (const Line& line : lines_) text.append(line.text).append("\n");
  return std::string(trim(text));
}

}  // namespace fallow::executor
