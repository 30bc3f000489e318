#pragma once

#include <fallow/function.h>

#include <memory>
#include <optional>

#include "common/base/fork_guard.hpp"
#include "common/transport/signaling.hpp"
#include "common/wire/frame.hpp"
#include "common/wire/page.hpp"

namespace fallow::worker {

/// What a worker's functions reach besides their caller: their group, and the attached memory.
/// A function's threads take turns.
class PeerServices : NonMovable {
 public:
  /// With no peer configuration there is only the group of one.
  PeerServices(std::optional<transport::SignalingEndpoint> endpoint, Duration hot_for);
  /// Never, once it `has_threads`.
  ~PeerServices();

  /// Returns what the function is to get.
  int perform(fallow_order& order) noexcept;

  /// The call that is about to run is one of a group call.
  /// The page of the channel whose calls come next.
  void count_calls_in(wire::WorkerPage& page);
  void begin_call(const wire::GroupPosition& position);

  struct Ending {
    std::optional<Error> failure{};  ///< It stands in place of what the function has to say.
    bool has_quit = false;           ///< The function has left its group. Its reply may say why.
  };
  /// Follows any call that has begun or has performed. `status` is what the function returned.
  Ending end_call(int status);
  /// Whether the exception that is being handled only repeats what `perform` last said.
  [[nodiscard]] bool is_thrown_on() const;

  [[nodiscard]] bool has_threads() const;

  struct Diversion {
    transport::SignalingEndpoint endpoint;
    PacketSocket to_others;  ///< For the signals about groups and memory.
  };
  /// Leaves hearing the client to another thread. It can be done once.
  Diversion divert();

 private:
  class State;

  std::unique_ptr<State> state_;
  ForkGuard fork_guard_;
};

}  // namespace fallow::worker
