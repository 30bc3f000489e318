#pragma once

#include "fallow/v1/manager.pb.h"
#include "manager/scheduler/scheduler.hpp"

namespace fallow::manager {

/// How the parts that follow Slurm act on the cluster.
struct Levers {
  Scheduler& scheduler;
  std::function<void(const Decisions&)> carry_out;
  /// Does nothing if the node has left.
  std::function<void(const std::string& node, const std::function<void(v1::NodeOrder&)>& compose)>
      order;
};

}  // namespace fallow::manager
