#include "common/wire/page.hpp"

#include <fcntl.h>

namespace fallow::wire {
namespace {

/// The user's code may have written anything to `mark`.
Duration time_since(std::int64_t mark, Time now) {
  const Duration clock = now.time_since_epoch();
  return clock - std::clamp(Duration(mark), Duration(0), clock);
}

}  // namespace

WatchedPage::WatchedPage() : file_(make_memfd("fallow-page")) {
  resize_file(file_.get(), sizeof(WorkerPage));
  // Or the worker could make our reads of it fault.
  add_seals(file_.get(), F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
  memory_ = Mapping::shared(file_.get(), 0, sizeof(WorkerPage), Mapping::Access::write);
}

std::uint64_t WatchedPage::calls_started() const {
  return doomed_at_.value_or(page().calls & WorkerPage::kCount);
}

WatchedPage::Work WatchedPage::work(Time began, Time now) const {
  const auto within = [](std::int64_t value, Duration most) {
    return std::clamp(Duration(value), Duration(0), most);
  };
  const Duration clock = now.time_since_epoch();
  const Duration since = within(page().serving_since, clock);
  if (since == 0s) return {};
  const Duration serving = std::min(clock - since, now - began);
  const std::int64_t mark = page().asleep;
  const Duration asleep = within(mark < 0 ? mark + clock.count() : mark, serving);
  const Duration polling = within(page().polling, serving - asleep);
  const std::uint64_t started = calls_started();
  // No call takes less than a nanosecond.
  const auto most = static_cast<std::uint64_t>(serving.count());
  const std::uint64_t calls =
      std::min(started - std::min<std::uint64_t>(started, page().calls_skipped) +
                   std::min<std::uint64_t>(page().more_items, most),
               most);
  return {calls, serving - asleep - polling, polling};
}

std::optional<std::uint64_t> WatchedPage::mark(std::uint64_t flag, std::uint64_t number) {
  std::uint64_t word = page().calls;
  // Bounded, because the user's code could keep the word changing.
  for (int attempt = 0; attempt < 100 && (word & WorkerPage::kCount) <= number; ++attempt) {
    if (page().calls.compare_exchange_strong(word, word | flag)) return word & WorkerPage::kCount;
  }
  return {};
}

bool WatchedPage::forbid_calls_after(std::uint64_t number) {
  if (!doomed_at_) doomed_at_ = mark(WorkerPage::kDoomed, number);
  return doomed_at_.has_value();
}

void WatchedPage::dismiss() {
  const auto count = mark(WorkerPage::kDismissed, WorkerPage::kCount);
  if (!doomed_at_) doomed_at_ = count;
}

Duration WatchedPage::time_in_call(Time now) const { return time_since(page().call_began, now); }

Duration WatchedPage::time_since_checkpoint(Time now) const {
  return time_since(page().checkpointed_at, now);
}

std::optional<std::string> WatchedPage::batch_results(std::uint64_t number) const {
  const std::uint64_t progress = page().batch_progress;
  const std::uint64_t size = progress - (number << WorkerPage::kProgressShift);
  if (number == 0 || size > kBatchBytes) return {};
  std::string results(reinterpret_cast<const char*>(page().batch_results.data()), size);
  // The next batch may have begun meanwhile.
  return page().batch_progress.fetch_or(0) == progress ? std::optional(std::move(results))
                                                       : std::nullopt;
}

bool WatchedPage::recall(std::uint64_t after, std::uint64_t up_to) {
  if (up_to < after) return false;
  if ((page().calls & WorkerPage::kRecalled) != 0)
    return page().recalled_after == after && page().recalled_up_to == up_to;
  page().recalled_after = after;
  page().recalled_up_to = up_to;
  return mark(WorkerPage::kRecalled, after).has_value();
}

}  // namespace fallow::wire
