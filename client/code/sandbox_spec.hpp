#pragma once

#include "client/code/code_file.hpp"
#include "common/image/choice.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::client {

/// What a lease asks of a node beyond cores and memory, checked.
struct SandboxSpec {
  SandboxSpec(const LeaseOptions& options, const CodeFile& code);

  /// Where a worker finds the caller's directory, which a mount may name by another path.
  [[nodiscard]] std::string inside(const std::string& directory) const;

  bool is_module = false;
  std::string name;  ///< Empty leaves it to the node.
  std::vector<wire::Mount> mounts;
  std::string container;
  /// The image's, less what the lease has ruled out, and with what else it needs.
  image::Points points;
};

}  // namespace fallow::client
