#pragma once

#include "client/task/messages.hpp"

namespace fallow::client {

/// In a worker, before its first task. Its objects may take half of that.
void set_worker_memory(Bytes memory);

/// Throws unless this is the thread of a running task.
void check_is_in_task();

struct GraphAnswer {
  std::uint64_t number = 0;
  std::vector<detail::Value> values;
};
/// Suspends the running task until the client has answered. `fill` writes what follows the request.
GraphAnswer ask_graph(message::Request request, std::size_t size = 0,
                      const detail::Fill& fill = {});
/// Waits for the tasks that the running one has made.
void join_children();
/// The next request tells the graph. Any thread may call it.
void release_later(detail::TaskId id);

}  // namespace fallow::client
