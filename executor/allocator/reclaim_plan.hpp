#pragma once

#include <functional>

#include "executor/allocator/node_allocator.hpp"

namespace fallow::executor {

/// What decides the fate of a worker that lacks cores.
struct WorkerFacts {
  bool can_move = false;
  bool can_pause = false;
  Bytes resident = 0;
  Duration progress{};  ///< What ending it would lose.
};

struct ReclaimStep {
  enum class Kind {
    run,  ///< On `cores`: it is moved there, or resumed.
    pause,
    end,
  };

  WorkerRef worker;
  Kind kind = Kind::end;
  std::vector<unsigned> cores{};

  bool operator==(const ReclaimStep&) const = default;
};

/// What makes the node's workers fit what is lendable. Those that are `settling` are being paused
/// or ended, and are left out: plan again once one has.
std::vector<ReclaimStep> plan_reclaim(const NodeAllocator& allocator,
                                      const std::set<WorkerRef>& settling,
                                      const std::function<WorkerFacts(WorkerRef)>& facts_of);

}  // namespace fallow::executor
