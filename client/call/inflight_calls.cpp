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
  if (!has_followers() || asked_.after == oldest_number() || time_as_oldest(now) < kStuckAfter)
    return {};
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
