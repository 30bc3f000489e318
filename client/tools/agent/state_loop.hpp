#pragma once

#include "client/agent/stream.hpp"
#include "client/tools/agent/state_store.hpp"

namespace fallow::agent {

/// Serves the small operations on state of many local connections from one thread, in one commit
/// for all that have come. A thread for each would spend more on waking up than on its work.
class StateLoop : NonMovable {
 public:
  /// It lasts as long as the process.
  explicit StateLoop(StateStore& store);

  /// Returns when the stream has something else to read, or with an answer that is too long to send
  /// here.
  std::optional<std::string> serve(Stream& stream);

 private:
  struct Guest {
    Stream& stream;
    std::condition_variable bell{};
    bool is_handed_back = false;
    std::optional<std::string> answer{};
  };

  void turn();
  void hand_back(Guest& guest, std::optional<std::string> answer = {});

  StateStore& store_;
  Fd epoll_;
  std::mutex mutex_;
  bool has_thread_ = false;
};

}  // namespace fallow::agent
