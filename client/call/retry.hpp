#pragma once

#include "client/call/dispatcher.hpp"

namespace fallow::client {

enum class RetryDecision {
  requeue_unstarted,  ///< It never started.
  rerun_uncounted,    ///< It may have started, and was not at fault.
  rerun_counted,      ///< It may have started, and uses one of its retries.
  fail,
  fail_as_cancelled,
  fail_as_unrepeatable,
};

/// What becomes of a call whose worker has gone. `number` is the one that it had on the channel.
/// An error that a live worker reports ends the call in channel.cpp, and is never retried.
inline RetryDecision decide_retry(const Call& call, std::uint64_t number,
                                  const CloseReason& reason) {
  const bool may_have_started = reason.may_have_started(number);
  if (may_have_started && call.cancelled) return RetryDecision::fail_as_cancelled;
  if (call.is_of_group()) return RetryDecision::fail;
  if (!may_have_started) return RetryDecision::requeue_unstarted;
  if (!call.policy.may_repeat()) return RetryDecision::fail;
  if (number <= reason.last_unrepeatable) return RetryDecision::fail_as_unrepeatable;
  if (reason.code == ErrorCode::reclaimed || reason.client_was_suspended)
    return RetryDecision::rerun_uncounted;
  return call.failed_tries < call.policy.retries ? RetryDecision::rerun_counted
                                                 : RetryDecision::fail;
}

/// Fences the worker, which may take seconds. Then it requeues or fails each call that it had.
void retire_worker(Dispatcher& dispatcher, std::size_t slot, const CloseReason& reason);

}  // namespace fallow::client
