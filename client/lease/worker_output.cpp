#include "client/lease/worker_output.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"

namespace fallow::client {
namespace {

constexpr Duration kLogProgressEvery = 5s;

std::string labelled(const std::string& label, const std::string& lines) {
  std::vector<std::string> parts = split(printable(lines, "\n\t"), '\n');
  parts.pop_back();
  std::string text;
  for (const std::string& line : parts) text.append(label).append(line).append("\n");
  return text;
}

bool can_redraw() { return isatty(STDERR_FILENO) == 1 && environment_variable("TERM") != "dumb"; }

/// The bars on the terminal. The cursor stays above them, where the caller has left it, so they
/// never erase what the caller prints, and its own progress bar keeps its line.
class ProgressArea {
 public:
  /// Never destroyed: a static object's destructor may still release a lease.
  static ProgressArea& get() {
    static auto* area = new ProgressArea();
    return *area;
  }

  void update(const WorkerOutput* owner, const std::string& label, const std::string& lines,
              const std::string& bars) {
    const std::lock_guard lock(mutex_);
    bars.empty() ? void(bars_.erase({owner, label})) : void(bars_[{owner, label}] = bars);
    redraw(lines);
  }

  void remove(const WorkerOutput* owner) {
    const std::lock_guard lock(mutex_);
    if (std::erase_if(bars_, [&](const auto& entry) { return entry.first.first == owner; }) > 0)
      redraw("");
  }

  void set_visible(bool is_visible) {
    const std::lock_guard lock(mutex_);
    is_visible_ = is_visible;
    redraw("");
  }

 private:
  void redraw(const std::string& lines) {
    std::string text = (is_drawn_ ? "\33[J" : "") + lines;
    is_drawn_ = is_visible_ && !bars_.empty();
    if (is_drawn_) text += drawing();
    (void)std::fputs(text.c_str(), stderr);
  }

  [[nodiscard]] std::string drawing() const {
    std::vector<std::string> rows;
    for (const auto& [key, bars] : bars_) append(rows, split(trim(bars), '\n'));
    winsize size{};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    const std::size_t most = size.ws_row < 4 ? 12 : size.ws_row / 2U;
    if (rows.size() > most) {
      rows[most - 1] = fmt::format("and {} more", rows.size() - most + 1);
      rows.resize(most);
    }
    // Scroll first, or the saved position would move. Rows that are too long are cut, not wrapped.
    std::string text;
    for (std::size_t i = 0; i < rows.size(); ++i) text += kDown;
    return fmt::format("{}\33[{}A{}\r\n{}{}", text, rows.size(), kBegin, join(rows, "\r\n"), kEnd);
  }

  static constexpr const char* kDown = "\033D";
  static constexpr const char* kBegin = "\0337\033[?7l";
  static constexpr const char* kEnd = "\033[?7h\0338";

  std::mutex mutex_;
  std::map<std::pair<const WorkerOutput*, std::string>, std::string> bars_;
  bool is_drawn_ = false;
  bool is_visible_ = true;
};

}  // namespace

WorkerOutput::~WorkerOutput() {
  if (has_drawn_) ProgressArea::get().remove(this);
}

void WorkerOutput::print(const std::string& label, const std::string& lines,
                         const std::string& progress) {
  std::string text = labelled(label, lines);
  std::string bars = labelled(label, progress);
  if (!bars.empty() && !can_redraw()) {
    Time& next = next_log_of_progress_[label];
    if (Clock::now() >= next) {
      next = Clock::now() + kLogProgressEvery;
      text += bars;
    }
    bars.clear();
  }
  has_drawn_ = has_drawn_ || !bars.empty();
  ProgressArea::get().update(this, label, text, bars);
}

void WorkerOutput::without_bars(const std::function<void()>& write) {
  ProgressArea::get().set_visible(false);
  write();
  ProgressArea::get().set_visible(true);
}

}  // namespace fallow::client
