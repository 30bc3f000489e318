#pragma once

#include <string>
#include <variant>

#include "common/resources/slurm_view.hpp"
#include "executor/config/hook_folder.hpp"

/// What fallow-hook and the executor say to each other. An upgrade may replace the one under the
/// other, so these never change: later releases add alternatives.
namespace fallow::executor::hook {

inline constexpr const char* kDiscoveryFileEnding = ".workers";

inline std::string discovery_file_path(const std::string& folder, const std::string& node) {
  return folder + "/" + node + kDiscoveryFileEnding;
}

/// A file that says how to find the workers without the executor's help.
struct DiscoveryFile {
  std::int32_t launcher = 0;
  std::uint64_t launcher_start_time = 0;
  std::string cgroup{};  ///< Empty if they have none.

  void fields(auto& visit) { visit(launcher, launcher_start_time, cgroup); }
};

using DiscoveryFileFile = std::variant<DiscoveryFile>;

struct Prolog {
  node::JobId job = 0;

  void fields(auto& visit) { visit(job); }
};

/// It has no answer.
struct Epilog {
  node::JobId job = 0;

  void fields(auto& visit) { visit(job); }
};

/// From the SPANK plugin, before each of a job's steps. It is answered as a prolog is.
struct Step {
  node::JobId job = 0;
  UserId user = 0;
  std::vector<unsigned> cores{};  ///< All of the job's on this node, as Slurm numbers them.
  Bytes memory = 0;               ///< 0 if Slurm does not allocate it.
  bool may_have_more = false;     ///< Any core after the last may be the job's too.

  void fields(auto& visit) { visit(job, user, cores, memory, may_have_more); }
};

using Call = std::variant<Prolog, Epilog, Step>;

/// Comes at once, unless `Clear` does.
struct Clearing {
  Duration at_most{};

  void fields(auto& visit) { visit(at_most); }
};

/// No worker runs on the job's cores.
struct Clear {
  node::JobId job = 0;

  void fields(auto& visit) { visit(job); }
};

using Answer = std::variant<Clearing, Clear>;

}  // namespace fallow::executor::hook
