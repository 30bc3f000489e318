#include "client/call/retry.hpp"

#include <ranges>

namespace fallow::client {

void retire_worker(Dispatcher& dispatcher, std::size_t slot, const CloseReason& reason) {
  const Dispatcher::Removed removed = dispatcher.remove_worker(slot, reason.is_fenced);
  // Newest first, since each goes to the front of the queue.
  for (const auto& [call, number] : removed.calls | std::views::reverse) {
    const std::string who =
        fmt::format("{} on {}", dispatcher.function_table().name_of(*call), removed.node);
    switch (decide_retry(*call, number, reason)) {
      case RetryDecision::rerun_counted: ++call->failed_tries; [[fallthrough]];
      case RetryDecision::rerun_uncounted: call->restore_borrowed_spans(); [[fallthrough]];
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
