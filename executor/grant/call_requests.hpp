#pragma once

#include "executor/process/worker_process.hpp"
#include "fallow/v1/executor.pb.h"

/// What a client may ask about the calls on its channel. The worker's page decides, and each
/// returns the answer, if there is one.
namespace fallow::executor {

inline std::optional<v1::HostEvent> stop_call(WorkerProcess& worker, ClientId client,
                                              const v1::HostRequest::Call& call, bool is_shared) {
  if (call.number() == 0) {
    worker.stop();
    return {};
  }
  v1::HostEvent event;
  event.set_spared(call.worker());
  if (is_shared) {
    // Before the call and after it, the worker may be running somebody else's.
    const wire::WatchedPage& page = worker.pages().of(client);
    const bool has_started = page.calls_started() >= call.number();
    if (has_started && !page.is_in_a_call()) return event;
    const Duration left = from_nanoseconds(call.allowance_ns()) -
                          (has_started ? page.time_in_call(Clock::now()) : 0s);
    if (!has_started || left > 0s) {
      event.mutable_deferred()->set_worker(call.worker());
      event.mutable_deferred()->set_for_ns(static_cast<std::uint64_t>(left.count()));
      return event;
    }
  }
  if (worker.stop_in_call(client, call.number())) return {};
  return event;
}

inline std::optional<v1::HostEvent> recall_calls(WorkerProcess& worker, ClientId client,
                                                 const v1::Calls& calls) {
  wire::WatchedPage& page = worker.pages().of(client);
  if (!page.recall(calls.after(), calls.up_to())) return {};
  v1::HostEvent event;
  *event.mutable_recalled() = calls;
  if (const auto results = page.batch_results(calls.after()))
    event.mutable_recalled()->mutable_batch()->set_results(*results);
  return event;
}

}  // namespace fallow::executor
