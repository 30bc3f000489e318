#include "client/call/inflight_calls.hpp"

namespace fallow::client {
namespace {

/// Longer than a time slice, so that a worker that only lost its core keeps its calls.
constexpr Duration kStuckAfter = 10ms;

}  // namespace

void InflightCalls::push_probe() {
  InflightCall& entry = at(++started_);
  entry.call = nullptr;
  entry.slot = next_slot_;
  entry.cost = 0s;
  ask_back(finished_);
  announce_oldest();
}

Duration InflightCalls::time_as_oldest(Time now) {
  if (std::exchange(watched_, oldest_number()) != oldest_number()) watched_since_ = now;
  return now - watched_since_;
}

CallRange InflightCalls::ask_back(std::uint64_t after) {
  // Nothing more is sent until the last of them has completed, so the range stays whole.
  at(started_).cost += kShortBacklog;
  backlog_ += kShortBacklog;
  return asked_ = {after, started_};
}

std::optional<CallRange> InflightCalls::find_stuck(Time now) {
  // A batch is asked about again, since it may not have begun.
  if (!has_followers() || (asked_.after == oldest_number() && !is_in_batch()) ||
      time_as_oldest(now) < kStuckAfter)
    return {};
  watched_since_ = now;
  return ask_back(oldest_number());
}

std::optional<CallRange> InflightCalls::find_held_up(Time now, Duration backoff) {
  if (asked_all_from_ == oldest_number()) return find_stuck(now);
  if (time_as_oldest(now) < backoff) return {};
  asked_all_from_ = oldest_number();
  return ask_back(finished_);
}

bool InflightCalls::has_cancelled_call() {
  for (std::uint64_t number = oldest_number(); number <= started_; ++number) {
    if (at(number).call != nullptr && at(number).call->cancelled) return true;
  }
  return false;
}

void InflightCalls::confirm_recall(CallRange range, std::optional<std::string> batch_results) {
  const std::lock_guard lock(mutex_);
  confirmed_ = range;
  confirmed_results_ = std::move(batch_results);
  has_confirmed_ = true;
}

bool InflightCalls::requeue_confirmed() {
  const std::lock_guard lock(mutex_);
  has_confirmed_ = false;
  requeue(confirmed_);
  if (confirmed_results_ && confirmed_.after == oldest_number() && is_in_batch())
    oldest().call->batch->narrow(*oldest().call, std::as_bytes(std::span(*confirmed_results_)),
                                 requeue_);
  if (is_shared_) announce_oldest();  // It may have gone, and its timeout with it.
  return true;
}

bool InflightCalls::pop_skipped() {
  if (oldest_number() > asked_.up_to) return false;
  requeue({finished_, asked_.up_to});
  pop();
  return true;
}

void InflightCalls::requeue(CallRange range) {
  // Newest first, since each goes to the front of the queue.
  for (auto number = std::min(range.up_to, started_); number > std::max(range.after, finished_);
       --number) {
    if (Call* call = std::exchange(at(number).call, nullptr)) {
      ++call->moves;
      requeue_(*call);
    }
  }
}

InflightCalls::Oldest InflightCalls::look() const {
  Oldest seen{shown_number_};
  seen.timeout = shown_timeout_;
  seen.may_repeat = shown_may_repeat_;
  seen.is_of_group = shown_is_of_group_;
  if (seen.timeout > 0s) seen.due = shown_due_;
  return seen.number != 0 && seen.number == shown_number_ ? seen : Oldest();
}

}  // namespace fallow::client
