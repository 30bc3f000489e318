#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/base/units.hpp"

namespace fallow::executor {

/// A client of a grant. Guests count from 1.
using ClientId = std::uint32_t;
inline constexpr ClientId kOwner = 0;

/// What a worker's page proves of one client's channel.
struct CallCounts {
  std::uint64_t started = 0;
  /// The last call that has written over leased memory which it had read.
  std::uint64_t last_unrepeatable = 0;
  /// If the last call is a batch that has begun an item: the results of those before it.
  std::optional<std::string> batch_results{};
};
using CallsByClient = std::map<ClientId, CallCounts>;

/// A worker as it has been frozen.
struct FrozenWorker {
  Bytes resident = 0;
  CallsByClient calls{};
  Duration progress{};  ///< 0 unless it is in a call.
  Duration busy{};
};

/// How a worker has ended.
struct WorkerExit {
  enum class Cause {
    crashed,
    stopped,
    stalled,
    out_of_memory,
    out_of_scratch,
    crashed_loading,
    reclaimed,
    spent
  };

  std::string how{};
  Cause cause = Cause::crashed;
  int pid = 0;
  int signal = 0;
  CallsByClient calls{};
  bool has_served_guests = false;
  std::string last_output{};
  /// It has ended as a worker does whose client has died.
  bool may_be_fenced = false;
  Bytes shared_memory = 0;  ///< What it has left in its lease's own /dev/shm.
  std::optional<std::uint64_t> fault_address{};
};

}  // namespace fallow::executor
