#pragma once

#include <string>
#include <vector>

#include "common/cli/command_line.hpp"

namespace fallow::cli {

/// How a manager on this machine and executors in Slurm jobs reach each other.
struct ClusterNetwork {
  std::string interface;  ///< Empty is whichever leads to the other.
  std::string transport = "auto";

  void add_options(const CommandLine& line);

  /// Where the manager is to listen, for the nodes that sinfo's `filter` selects.
  [[nodiscard]] std::string listen(const std::vector<std::string>& filter, int port = 0) const;
  /// An executor's network.address.
  [[nodiscard]] std::string node_address() const;
};

}  // namespace fallow::cli
