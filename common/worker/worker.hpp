#pragma once

#include <functional>

#include "common/base/fd.hpp"
#include "common/worker/code.hpp"

namespace fallow::worker {

/// What a worker's program knows of sandboxes. Whatever a function throws fails the lease.
struct SandboxHooks {
  /// It does not return.
  std::function<void(const wire::Enter&, Fd)> enter{};
  /// Set if the process is in one, and runs first.
  std::function<void()> settle{};
  /// Set if the code is in an image: where its /fallow is, and its library.
  std::string image{};
  std::string library{};
  /// Becomes the program that is the code, which must be handed the page. It does not return.
  std::function<void(wire::Load, Fd code, Fd page)> launch{};
  /// Starts this program again under a shell command. It does not return.
  std::function<void(const std::string&)> wrap{};
};

/// Makes this process a worker: takes its orders on `control_fd`, loads the code, waits for the
/// lease's client and serves it. Returns an exit status.
int run_worker(int control_fd, const SandboxHooks& hooks);

/// Whether a worker has become this program.
bool is_launched();
/// Carries on from there: `load` makes the code, and what it throws fails the lease.
int resume_worker(const std::function<std::unique_ptr<Code>(const wire::Load&)>& load);

}  // namespace fallow::worker
