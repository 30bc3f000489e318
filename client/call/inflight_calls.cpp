#include "client/call/inflight_calls.hpp"

namespace fallow::client {
namespace {

/// Longer than a time slice, so that a worker that only lost its core keeps its calls.
constexpr Duration kStuckAfter = 10ms;

}  // namespace

std::optional<CallRange> InflightCalls::find_stuck(Time now) {
  if (!has_followers() || asked_.after == oldest_number()) return {};
  if (std::exchange(watched_, oldest_number()) != oldest_number()) watched_since_ = now;
  if (now - watched_since_ < kStuckAfter) return {};
  // Nothing more is sent until the last of them has completed, so the range stays whole.
  at(started_).cost += kShortBacklog;
  backlog_ += kShortBacklog;
  return asked_ = {oldest_number(), started_};
}

std::optional<CallRange> InflightCalls::find_held_up(Time now, Duration backoff) {
  if (asked_.up_to == oldest_number()) return {};
  if (std::exchange(watched_, oldest_number()) != oldest_number()) watched_since_ = now;
  if (now - watched_since_ < backoff) return {};
  return asked_ = {finished_, oldest_number()};
}

void InflightCalls::confirm_recall(CallRange range) {
  // In this order, a reader that sees half of it sees a range that is too small, never too large.
  confirmed_after_ = range.after;
  confirmed_up_to_ = range.up_to;
}

bool InflightCalls::requeue_confirmed() {
  applied_up_to_ = confirmed_up_to_;
  requeue({confirmed_after_, applied_up_to_});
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
  if (seen.timeout > 0s) seen.due = shown_due_;
  return seen.number != 0 && seen.number == shown_number_ ? seen : Oldest();
}

}  // namespace fallow::client
