#pragma once

#include <functional>

#include "common/resources/yield.hpp"
#include "executor/allocator/node_allocator.hpp"

namespace fallow::executor {

/// What decides the fate of a worker that lacks cores.
struct WorkerFacts {
  bool can_move = false;
  bool can_pause = false;
  Bytes resident = 0;
  Duration progress{};  ///< What ending it would lose.
};

/// A worker that has had no call for so long counts as idle.
inline constexpr Duration kIdleAfter = 50ms;

/// What decides whether a running worker gives up its cores for another.
struct WorkerUse {
  enum class Way {
    none,
    pause,
    ask,    ///< Its client gives it up once that loses nothing.
    asked,  ///< It has yet to answer.
  };

  Way way = Way::none;
  Duration run_time{};  ///< Since it began to listen, or was last resumed.
  bool is_idle = false;
  /// It was idle in its last pause, and its client did not give it up.
  bool was_kept = false;
};

/// The node's workers, as a plan sees them.
struct WorkerView {
  std::function<WorkerFacts(WorkerRef)> facts_of;
  /// Far cheaper than the facts.
  std::function<WorkerUse(WorkerRef)> use_of = [](WorkerRef) { return WorkerUse(); };
  /// They are being paused or ended, and are left out: plan again once one has.
  std::set<WorkerRef> settling{};
};

struct ReclaimStep {
  enum class Kind {
    run,  ///< On `cores`: it is moved there, or resumed.
    pause,
    end,
    yield,  ///< In its own `Way`, which loses nothing.
  };

  WorkerRef worker;
  Kind kind = Kind::end;
  std::vector<unsigned> cores{};
  /// It yields to this paused worker of its lease, and not to the manager's order.
  std::optional<WorkerRef> yields_to{};

  bool operator==(const ReclaimStep&) const = default;
};

/// What makes the node's workers fit what is lendable, gives cores to the paused workers that need
/// them, and frees those of the workers that the manager has `chosen` for another user's share.
std::vector<ReclaimStep> plan_reclaim(const NodeAllocator& allocator, const WorkerView& workers,
                                      const std::set<WorkerRef>& chosen = {});

/// Whether a plan may differ once a worker has become idle, which is no event.
bool awaits_idle_worker(const NodeAllocator& allocator);

/// Those from which the manager may choose. Of each kind, the ones with least progress come first.
std::vector<node::Yieldable> list_yieldable(const NodeAllocator& allocator,
                                            const WorkerView& workers, Duration min_run_time);

}  // namespace fallow::executor
