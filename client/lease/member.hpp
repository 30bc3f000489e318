#pragma once

#include <fallow/lease.hpp>

#include "client/call/dispatcher.hpp"
#include "client/lease/worker_directory.hpp"
#include "common/base/event_loop.hpp"
#include "fallow/v1/executor.pb.h"

namespace fallow::client {

/// One worker of a crew, from its start to its death.
struct Member {
  std::uint64_t worker_id = 0;
  WorkerInfo info{};
  /// The transport being tried: a position in the plan's list.
  std::size_t way = 0;
  std::optional<std::size_t> worker_slot{};
  Time seated_at{};
  EndpointPtr endpoint{};  ///< Set while it has a worker slot.
  std::vector<wire::WorkerSignal> early_notes{};
  /// Why we asked for it to be stopped.
  std::optional<StopRequest> request{};
  /// One that came meanwhile. It is most likely the stop's own echo, and counts only if that is
  /// declined.
  std::optional<StopRequest> next_complaint{};
  /// The call for which the executor declined to stop it, and when.
  std::uint64_t spared_call = 0;
  Time spared_at{};
  /// The call that had not had its time at a shared worker, and when it may have.
  std::uint64_t deferred_call = 0;
  Time deferred_until{};
  /// The call that was out at the last look for stalls.
  std::uint64_t seen_call = 0;
  /// How many of its forerunners in a row died before they were of any use.
  int barren = 0;
  /// How long its start was put off, after its forerunner's had failed.
  Duration pause{};
  Subscription dial{};
  Subscription timer{};

  [[nodiscard]] bool was_seated() const { return seated_at != Time(); }
};

/// What a worker's death means for the calls that it had.
CloseReason judge(const Member& member, const v1::HostEvent::Exited& exited);

}  // namespace fallow::client
