#pragma once

#include "client/lib/code_file.hpp"
#include "client/lib/sandbox_plan.hpp"
#include "common/base/process.hpp"

namespace fallow::client {

/// A lease's options, checked, with all that the caller's surroundings add to them. It is fixed at
/// the start, so a worker that joins late gets what the first one got.
struct Plan {
  explicit Plan(LeaseOptions given);

  LeaseOptions options;
  unsigned workers;
  unsigned min_workers;
  std::vector<std::string> transports;  ///< Best first.
  Duration hot_for{};
  CodeFile code;
  SandboxPlan sandbox;
  std::string digest;
  std::string id;
  std::string secret;
  Environment environment;
  std::string directory;
  unsigned umask;
};

}  // namespace fallow::client
