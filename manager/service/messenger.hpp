#pragma once

#include "fallow/v1/manager.pb.h"
#include "manager/scheduler/scheduler.hpp"

namespace fallow::manager {

/// Sends the service's messages for the parts that follow Slurm.
class Messenger {
 public:
  virtual ~Messenger() = default;

  virtual void carry_out(const Decisions& decisions) = 0;
  /// Does nothing if the node has left.
  virtual void order(const std::string& node,
                     const std::function<void(v1::NodeOrder&)>& compose) = 0;
};

}  // namespace fallow::manager
