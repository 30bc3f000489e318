#pragma once

#include "common/base/clock.hpp"
#include "executor/contention/activity.hpp"

namespace fallow::executor {

/// One look at how much memory some workers touch. It walks their page tables, so it blocks.
class WorkingSetSample {
 public:
  /// How long they must run between `begin` and `end`.
  static constexpr Duration kWindow = 20ms;

  struct Worker {
    std::uint64_t id = 0;
    std::vector<pid_t> processes{};
    std::vector<int> cpus{};  ///< The walks run there, at its own cost.
    bool is_in_a_call = false;
    Duration cost{};
    bool is_memory_bound = false;
  };

  /// Drops the last of them, if there is no time for all.
  void begin();
  void end();

  std::vector<Worker> workers;
};

}  // namespace fallow::executor
