#pragma once

#include "common/base/process.hpp"
#include "common/net/packet_socket.hpp"
#include "executor/sandbox/cgroups.hpp"
#include "executor/sandbox/scratch.hpp"

namespace fallow::executor {

/// What every worker on this node is made from, and kept in.
struct LauncherConfig {
  std::string program;
  Environment environment{};
  Cgroups cgroups{};
  ScratchFolders scratch{};
  /// The executor is part of a Slurm job, at whose end every process gets SIGTERM at once.
  bool is_in_a_job = false;
  /// A job may get a worker's cores as soon as they are free.
  bool is_beside_jobs = false;
  /// The nice value of a worker that is taking calls.
  int worker_nice = 0;
  /// The command that keeps the image caches to their size, which is its last word.
  std::vector<std::string> trimmer{};
};

/// The launcher process's whole life: it starts, kills and reaps workers for the executor, and
/// cleans up after each. When the executor's socket closes, for whatever reason, it does so for all
/// of them and exits.
[[noreturn]] void launcher_main(PacketSocket executor, const LauncherConfig& config);

}  // namespace fallow::executor
