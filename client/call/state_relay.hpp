#pragma once

#include "client/call/checkpoints.hpp"
#include "common/base/handle.hpp"

namespace fallow::client {

/// Names what the agent keeps of all tries of one call.
class StateHistory : NonMovable {
 public:
  /// One that the agent is told to forget when this goes.
  StateHistory();
  /// One that outlasts the call. The agent forgets it with its item, or after a month.
  explicit StateHistory(std::string lasting) : id_(std::move(lasting)), is_lasting_(true) {}
  ~StateHistory();

  [[nodiscard]] const std::string& id() const { return id_; }
  void on_write() { has_writes_ = true; }

 private:
  std::string id_;
  bool is_lasting_ = false;
  bool has_writes_ = false;
};

/// Takes one try's operations on state to the agent, on a thread of its own. Nothing here waits.
class StateRelay : NonMovable {
 public:
  static StateRelay& of(Checkpoints& call);

  explicit StateRelay(std::shared_ptr<StateHistory> history);
  ~StateRelay();

  void send(ByteView operation);
  /// Empty until it has come. It lasts until the next `send`.
  ByteView reply();

 private:
  struct Shared;

  static void serve(Shared& shared, const std::string& history);

  std::shared_ptr<StateHistory> history_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace fallow::client
