#pragma once

#include <unistd.h>

#include <csignal>

#include "common/wire/frame.hpp"
#include "common/wire/page.hpp"

namespace fallow::worker {

/// The worker's side of its page. It times the waits, not the calls, so a call reads no clock.
class Meter {
 public:
  explicit Meter(wire::WorkerPage& page) : page_(page) {
    page_.serving_since = nanoseconds(Clock::now());
  }

  /// Counts the next call, and returns whether to run it. A doomed worker waits here for its end.
  bool begin_call(const wire::Head& request) {
    ++number_;
    return (page_.calls.fetch_add(1) & ~wire::WorkerPage::kCount) == 0 || obey_marks(request);
  }
  ByteSpan batch_results() { return page_.batch_results; }
  /// Publishes the results so far, and returns whether to run the batch's next item. The executor
  /// sets its mark and then reads them, so it knows of every item that runs.
  bool begin_item(std::size_t result_bytes) {
    page_.batch_progress = number_ << wire::WorkerPage::kProgressShift | result_bytes;
    if (result_bytes == 0) return true;
    if ((page_.calls & ~wire::WorkerPage::kCount) != 0) return false;
    page_.more_items.store(++more_items_, std::memory_order_relaxed);
    return true;
  }
  void end_call() { page_.calls_finished.store(number_, std::memory_order_relaxed); }
  void count_skipped() { ++page_.calls_skipped; }
  void die_if_terminated() const {
    if (page_.is_terminated.load(std::memory_order_relaxed) != 0) [[unlikely]]
      (void)raise(SIGKILL);
  }
  [[nodiscard]] bool is_dismissed() const {
    return (page_.calls & wire::WorkerPage::kDismissed) != 0;
  }
  void record_start() { page_.call_began = nanoseconds(Clock::now()); }

  void polled(Duration time) {
    polling_ += time;
    page_.polling.store(polling_.count(), std::memory_order_relaxed);
  }

  /// Runs `sleep`, and returns when it ended.
  template <class Sleep>
  Time asleep_since(Time start, const Sleep& sleep) {
    page_.asleep.store(asleep_.count() - nanoseconds(start), std::memory_order_relaxed);
    sleep();
    const Time now = Clock::now();
    asleep_ += now - start;
    page_.asleep.store(asleep_.count(), std::memory_order_relaxed);
    return now;
  }

 private:
  static std::int64_t nanoseconds(Time time) { return Duration(time.time_since_epoch()).count(); }

  [[gnu::cold]] bool obey_marks(const wire::Head& request) {
    if (is_dismissed()) return false;
    while ((page_.calls & wire::WorkerPage::kDoomed) != 0) pause();
    // A group's call cannot go to another worker.
    if ((page_.calls & wire::WorkerPage::kSpent) != 0 && !request.has(wire::kOfGroup)) {
      --page_.calls;
      _exit(0);
    }
    const bool skips = number_ > page_.recalled_after && number_ <= page_.recalled_up_to;
    if (number_ > page_.recalled_after && number_ >= page_.recalled_up_to)
      page_.calls &= ~wire::WorkerPage::kRecalled;
    if (skips) count_skipped();
    return !skips;
  }

  wire::WorkerPage& page_;
  std::uint64_t number_ = 0;
  std::uint64_t more_items_ = 0;
  Duration polling_{};
  Duration asleep_{};
};

}  // namespace fallow::worker
