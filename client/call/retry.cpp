#include "client/call/retry.hpp"

#include <ranges>

#include "client/call/checkpoints.hpp"

namespace fallow::client {
namespace {

/// Leaves the call with the item that was running. Returns false if none had begun.
bool narrow_batch(Dispatcher& dispatcher, Call& call, const CloseReason& reason) {
  if (!reason.batch_results) return false;
  try {
    call.batch->narrow(call, std::as_bytes(std::span(*reason.batch_results)),
                       [&](Call& rest) { dispatcher.requeue(rest); });
  } catch (const Error&) {
    return true;  // A crash has written over them, so all of its items share the call's end.
  }
  return true;
}

}  // namespace

void retire_worker(Dispatcher& dispatcher, std::size_t slot, const CloseReason& reason) {
  const Dispatcher::Removed removed = dispatcher.remove_worker(slot, reason.is_fenced);
  // Newest first, since each goes to the front of the queue.
  for (const auto& [call, number] : removed.calls | std::views::reverse) {
    if (call->batch != nullptr && number == reason.calls_started &&
        !narrow_batch(dispatcher, *call, reason)) {
      dispatcher.requeue(*call);
      continue;
    }
    if (call->checkpoints) call->checkpoints->state_relay.reset();
    const std::string who =
        fmt::format("{} on {}", dispatcher.function_table().name_of(*call), removed.node);
    switch (decide_retry(*call, number, reason)) {
      case RetryDecision::rerun_counted: ++call->failed_tries; [[fallthrough]];
      case RetryDecision::rerun_uncounted:
        call->restore_borrowed_spans();
        call->has_rerun = true;
        [[fallthrough]];
      case RetryDecision::requeue_unstarted: dispatcher.requeue(*call); break;
      case RetryDecision::fail_as_cancelled:
        call->fail(make_error(ErrorCode::cancelled, "{} was cancelled", who));
        break;
      case RetryDecision::fail_as_unrepeatable:
        call->fail(
            make_error(reason.code,
                       "{} failed, and cannot run again, since it may have written over leased "
                       "memory that it had read. Write results to another part of it: {}",
                       who, reason.cause));
        break;
      case RetryDecision::fail:
        const std::string tries =
            call->failed_tries > 0 ? fmt::format(" (try {0} of {0})", call->failed_tries + 1) : "";
        call->fail(make_error(reason.code, "{} failed{}: {}", who, tries, reason.cause));
    }
  }
}

}  // namespace fallow::client
