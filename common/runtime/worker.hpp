#pragma once

#include <functional>

#include "common/base/fd.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::runtime {

/// What a worker's program knows of sandboxes. Whatever a function throws fails the lease.
struct Surroundings {
  /// It does not return.
  std::function<void(const wire::Enter&, Fd)> enter{};
  /// Set if the process is in one, and runs first.
  std::function<void()> settle{};
  /// Set if the code is in an image.
  std::string library{};
};

/// Makes this process a worker: takes its orders on `control_fd`, loads the code, waits for the
/// lease's client and serves it. Returns an exit status.
int run_worker(int control_fd, const Surroundings& surroundings);

}  // namespace fallow::runtime
