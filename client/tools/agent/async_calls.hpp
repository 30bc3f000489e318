#pragma once

#include "client/agent/messages.hpp"
#include "common/base/thread_loop.hpp"
#include "common/base/thread_pool.hpp"

namespace fallow::agent {

/// The HTTP calls that nobody waits for, and their outcomes, in bounded memory. Thread-safe.
class AsyncCalls : NonMovable {
 public:
  using Outcome = std::optional<ErrorOr<Payload>>;  ///< Nothing until it has ended.

  /// Returns its id. Throws `limit_exceeded` if there is no room.
  std::string start(Bytes input_size, std::function<Payload()> call);
  /// Nothing if there is no such call. One whose outcome has been read may make room for others.
  std::optional<Outcome> find(const std::string& id);

 private:
  struct Entry {
    Bytes bytes = 0;
    Outcome outcome{};
    Time ended{};
    bool was_read = false;
  };

  void drop_unneeded();

  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  Bytes bytes_ = 0;
  ThreadLoop thread_{"fallow-outcomes"};
  ThreadPool pool_{"fallow-async", thread_.loop(), 256};
};

}  // namespace fallow::agent
