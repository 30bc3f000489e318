#pragma once

#include <optional>

#include "common/base/clock.hpp"
#include "executor/process/worker_exit.hpp"

namespace fallow::executor {

/// Whose turn it is to connect to one worker of a shared lease. A worker listens for one client at
/// a time, and for its owner first. It does no I/O.
class ListenQueue {
 public:
  struct Turn {
    ClientId client = kOwner;
    std::string transport{};
    Time ends = Time::max();
  };

  void request(ClientId guest, const std::string& transport) {
    // A request that crossed the news of the last worker's death is made twice.
    const auto known = connected_.find(guest);
    if ((known != connected_.end() && known->second == transport) ||
        (has_turn(guest) && turn_->transport == transport))
      return;
    remove(guest);
    waiting_[guest] = transport;
  }
  void on_connected(ClientId client) {
    if (!has_turn(client)) return;
    connected_[client] = turn_->transport;
    turn_.reset();
  }
  void remove(ClientId guest) {
    waiting_.erase(guest);
    connected_.erase(guest);
    if (has_turn(guest)) turn_.reset();
  }
  /// Those that still wait get their turns from the next worker.
  void on_worker_gone() {
    turn_ = Turn();
    connected_.clear();
  }

  /// Returns the turn that begins now, if one does.
  std::optional<Turn> advance(Time now) {
    if (deadline() <= now) turn_.reset();
    if (turn_ || waiting_.empty()) return {};
    const auto next = waiting_.extract(waiting_.begin());
    return turn_ = Turn{next.key(), next.mapped(), now + kTurnLasts};
  }
  [[nodiscard]] Time deadline() const { return turn_ ? turn_->ends : Time::max(); }

 private:
  /// Longer than a client tries to connect for.
  static constexpr Duration kTurnLasts = 25s;

  [[nodiscard]] bool has_turn(ClientId client) const { return turn_ && turn_->client == client; }

  // With each one's transport.
  std::map<ClientId, std::string> waiting_;
  std::map<ClientId, std::string> connected_;
  std::optional<Turn> turn_ = Turn();
};

}  // namespace fallow::executor
