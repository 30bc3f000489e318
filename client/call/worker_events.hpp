#pragma once

#include <fallow/error.hpp>
#include <optional>

#include "common/base/clock.hpp"

/// What the dispatcher and the lease's state machines tell each other about a worker.
namespace fallow::client {

/// Names one worker process among all that a lease has had. It is never 0.
using WorkerId = std::uint64_t;

/// Why a worker should be stopped.
struct StopRequest {
  Error why;
  /// The call that is at fault, if one is. A worker that has got past it may be spared.
  std::uint64_t call = 0;
  /// How long that call must have run for. It may have waited behind another client's.
  Duration allowance{};
};

/// Why a worker's channel is being closed.
struct CloseReason {
  ErrorCode code = ErrorCode::lease_ended;
  std::string cause{};
  /// Known if the worker is confirmed dead. Later calls never started, and go to other workers.
  std::optional<std::uint64_t> calls_started{};
  /// The executor has confirmed that the worker runs no call of ours, and will start none.
  bool is_fenced = false;
  /// Calls up to this one may have written over leased memory that they had read.
  std::uint64_t last_unrepeatable = 0;
  /// The client was suspended, so that a repeatable call runs again, as after a reclaim.
  bool client_was_suspended = false;
  /// If the last call that started is a batch that had begun an item: the results before that.
  std::optional<std::string> batch_results{};

  /// Whether the call with this number on the channel may have started.
  [[nodiscard]] bool may_have_started(std::uint64_t call) const {
    return call <= calls_started.value_or(call);
  }
};

}  // namespace fallow::client
