#pragma once

#include "common/base/process.hpp"
#include "common/node/topology.hpp"

namespace fallow::executor {

/// What the Slurm job that an executor runs in has on this node.
struct JobPart {
  /// NODE.JOB, since a node may have several of one manager's jobs.
  std::string name;
  node::Topology topology;

  /// Throws if `environment` is not a job's.
  static JobPart from(const Environment& environment, const node::Topology& machine);
};

}  // namespace fallow::executor
