#pragma once

#include <deque>

#include "client/agent/messages.hpp"
#include "client/tools/agent/journal.hpp"

namespace fallow::agent {

/// Durable state and its locks. Thread-safe.
class StateStore : NonMovable {
 public:
  explicit StateStore(Journal& journal);

  /// One that waits comes back after a second at most.
  wire::StateReply use(const UseState& request);

  /// Gives each one's encoded answer. None may be one that waits.
  std::vector<std::string> answer_all(const std::vector<UseState>& requests);

  void on_hold(const std::string& holder);
  void end_locks(const std::vector<std::int64_t>& fences);
  void on_holder_gone(const std::string& holder);

 private:
  /// Its next Hold may be a second away, if it has only just found us.
  void hear_from(const UseState& request);
  bool lives(const std::string& holder);
  wire::StateReply take_lock(Journal::Tables& tables, const UseState& request);
  wire::StateReply perform(Journal::Tables& tables, const UseState& request);
  wire::StateReply replay_or_perform(Journal::Tables& tables, const UseState& request,
                                     const std::string& digest);
  void wake_waiters(const std::string* key);

  Journal& journal_;
  std::mutex mutex_;
  std::map<std::string, Time> holders_;  ///< When each was last heard of.
  std::deque<std::string> gone_;         ///< The latest, whose last requests may still come.
  struct Waiter {
    std::condition_variable bell;
    bool is_rung = false;
  };
  std::multimap<std::string, Waiter*> waiters_;  ///< By key, of whichever state.
};

}  // namespace fallow::agent
