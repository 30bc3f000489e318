#pragma once

#include "client/tools/agent/batches.hpp"
#include "client/tools/agent/functions.hpp"
#include "client/tools/agent/ownership.hpp"
#include "client/tools/agent/state_loop.hpp"

namespace fallow::agent {

struct Listeners {
  /// Tells `self` of them.
  explicit Listeners(Owner& self);

  Fd local;
  Fd network;  ///< For other login nodes. Empty if this one has no address.
};

/// The agent of a state folder that it owns: a thread for each connection.
class Server : NonMovable {
 public:
  Server(const StateFolder& folder, const Ownership& ownership);

  /// Returns when it has had nothing to do for a while, or has been told to end.
  void run(const Listeners& listeners);

 private:
  class Connection;

  void accept_from(int listener, bool is_local);
  bool has_work();
  void remove_abandoned_drafts();

  StateFolder folder_;
  const Ownership& ownership_;
  Journal journal_;
  StateStore state_;
  StateLoop state_loop_{state_};
  Functions functions_;
  Batches batches_;
  EventFd end_;
  std::atomic<bool> is_ending_{false};
  std::atomic<int> connections_{0};
  std::atomic<int> requests_{0};  ///< That are being answered.
  std::atomic<int> strangers_{
      0};  ///< Connections that have yet to prove that they have the secret.
  std::atomic<Time> last_request_{Clock::now()};
};

}  // namespace fallow::agent
