#include "client/tools/cli/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

#include "common/base/process.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

constexpr std::size_t kWidestBar = 30;

std::string clock_time(double seconds) {
  const auto whole = static_cast<std::uint64_t>(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

Progress::Progress(std::size_t done_before)
    : done_before_(done_before),
      is_on_(isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb") {}

std::string Progress::draw(const Counts& counts, Duration elapsed, std::size_t width,
                           std::size_t done_before) {
  std::string text = fmt::format("{}/{}", counts.done, counts.total);
  if (counts.failed > 0) text += fmt::format(", {} failed", counts.failed);
  text += ", " + counted(counts.workers, "worker");
  if (counts.paused > 0) text += fmt::format(" ({} paused for jobs or other users)", counts.paused);
  if (counts.done > done_before && counts.done < counts.total) {
    const double each = std::chrono::duration<double>(elapsed).count() /
                        static_cast<double>(counts.done - done_before);
    text += fmt::format(", {} left",
                        clock_time(each * static_cast<double>(counts.total - counts.done)));
  }
  const std::size_t bar = std::min(kWidestBar, width - std::min(width, text.size() + 3));
  if (bar < 5) return text.substr(0, width);
  const std::size_t filled = bar * counts.done / std::max<std::size_t>(counts.total, 1);
  return fmt::format("[{}{}] {}", std::string(filled, '#'), std::string(bar - filled, '-'), text);
}

void Progress::show(const Counts& counts) {
  if (!is_on_) return;
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  // The cursor goes back to the start, where a worker's line then replaces the bar.
  const std::string line =
      draw(counts, Clock::now() - began_, size.ws_col > 1 ? size.ws_col - 1U : 79, done_before_);
  (void)std::fputs(("\r" + line + "\033[K\r").c_str(), stderr);
  is_shown_ = true;
  next_ = Clock::now() + 100ms;
}

void Progress::hide() {
  if (std::exchange(is_shown_, false)) (void)std::fputs("\r\033[K", stderr);
}

}  // namespace fallow::cli
