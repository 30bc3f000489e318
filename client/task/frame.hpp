#pragma once

#include <fallow/detail/graph.hpp>

#include "common/worker/invocation.hpp"

/// The stacks of a worker's tasks. The first runs on the worker's own thread, which goes on serving
/// calls if it is suspended. Those that start meanwhile get a thread each. One runs at a time.
namespace fallow::client::frame {

// These give what the call's entry point is to return, once the task has ended or is suspended.

int start(detail::TaskId task, std::function<void()> body);
int resume(detail::TaskId task);

/// From the task's own thread: ends the call with its reply so far, and returns in a later one.
void suspend(detail::TaskId task, worker::Invocation& call);

}  // namespace fallow::client::frame
