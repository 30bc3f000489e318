#pragma once

#include <map>
#include <mutex>

#include "client/agent/agent_client.hpp"
#include "common/base/fd.hpp"

namespace fallow::agent {

/// Operations on state, for one holder of locks: a process, or one try of a call. Thread-safe.
class FALLOW_API StateClient : NonMovable {
 public:
  StateClient();
  /// Its locks end.
  ~StateClient();

  static StateClient& of_this_process();
  /// The agent hears of it with a later operation.
  static void forget(const std::string& history);

  /// `history` is empty unless it is for a call.
  wire::StateReply perform(wire::StateOperation operation, const std::string& history = "",
                           const AgentClient::Meanwhile& meanwhile = {});

 private:
  struct HeldLock {
    std::thread::id thread;
    bool is_replayed = false;  ///< An earlier try has taken it, and has lost it by now.
  };

  /// What the thread that sends each Hold has.
  struct Holding {
    EventFd ended;
    std::mutex mutex;
    std::vector<std::int64_t> released;  ///< Locks of whose end the agent has yet to hear.
  };

  void begin_holding();
  wire::StateReply take_lock(UseState& request, const AgentClient::Meanwhile& meanwhile);
  wire::StateReply end_lock(UseState& request);

  ForkGuard fork_guard_;
  std::string holder_;
  std::shared_ptr<Holding> holding_;
  std::mutex mutex_;
  std::map<std::int64_t, HeldLock> locks_;  ///< By fence.
};

}  // namespace fallow::agent
