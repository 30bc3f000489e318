#include "executor/process/worker_pages.hpp"

#include <algorithm>

namespace fallow::executor {

void WorkerPages::forbid_calls() {
  for (auto& [guest, watched] : pages_) watched.page.forbid_calls_after(wire::WorkerPage::kCount);
}

bool WorkerPages::is_in_a_call() const {
  return std::ranges::any_of(pages_,
                             [](const auto& entry) { return entry.second.page.is_in_a_call(); });
}

CallsByClient WorkerPages::calls() const {
  CallsByClient calls;
  for (const auto& [client, watched] : pages_) {
    const std::uint64_t started = watched.page.calls_started();
    calls[client] = {started, watched.page.last_unrepeatable(),
                     watched.page.batch_results(started)};
  }
  return calls;
}

std::uint64_t WorkerPages::calls_of_guests() const {
  std::uint64_t calls = calls_of_former_guests_;
  for (const auto& [guest, watched] : pages_) {
    if (guest != 0) calls += watched.page.work(loaded_at_, Clock::now()).calls;
  }
  return calls;
}

bool WorkerPages::dismiss(ClientId guest) {
  if (!knows(guest)) return true;
  wire::WatchedPage& page = pages_.at(guest).page;
  page.dismiss();
  if (page.is_in_a_call()) return false;
  calls_of_former_guests_ += page.work(loaded_at_, Clock::now()).calls;
  pages_.erase(guest);
  return true;
}

void WorkerPages::mark_terminated() {
  for (auto& [client, watched] : pages_) watched.page.mark_terminated();
}

bool WorkerPages::is_stalled(ClientId client, std::uint64_t number) {
  const std::pair state(number, calls_started());
  if (is_in_a_call()) return false;
  // Once is not enough: its reply may be on the way.
  Watched& watched = pages_.at(client);
  if (std::exchange(watched.idle_at, state) != state) watched.idle_since = Clock::now();
  return Clock::now() - watched.idle_since >= 1s;
}

wire::WatchedPage::Work WorkerPages::work() const {
  if (frozen_at_) return *frozen_at_;
  auto work = of(kOwner).work(loaded_at_, Clock::now());
  work.calls += calls_of_guests();
  work.in_calls -= std::min(work.in_calls, while_frozen_.in_calls);
  work.polling -= std::min(work.polling, while_frozen_.polling);
  return work;
}

void WorkerPages::on_thawed() {
  const auto before = std::exchange(frozen_at_, std::nullopt);
  if (!before) return;
  for (auto& [client, watched] : pages_) watched.idle_since = Clock::now();
  // Time counts as in calls until the worker has added it to its polling.
  (is_in_a_call() ? while_frozen_.in_calls : while_frozen_.polling) +=
      work().in_calls - before->in_calls;
}

Duration WorkerPages::sample_progress() {
  const auto now = work();
  const auto before = std::exchange(sampled_, now);
  if (now.calls > before.calls) {
    const auto calls = static_cast<Duration::rep>(now.calls - before.calls);
    before_present_call_ = now.in_calls - (now.in_calls - before.in_calls) / calls;
  }
  if (!is_in_a_call()) return {};
  const Duration unsaved =
      of(kOwner).time_since_checkpoint(frozen_at_ ? frozen_since_ : Clock::now());
  return std::max(std::min(now.in_calls - before_present_call_, unsaved), Duration(1));
}

Duration WorkerPages::sample_idle_time() {
  const std::uint64_t calls = calls_started();
  const Time now = Clock::now();
  if (is_in_a_call()) {
    idle_.reset();
    return {};
  }
  if (!idle_ || idle_->first != calls) idle_ = {calls, now};
  return now - idle_->second;
}

}  // namespace fallow::executor
