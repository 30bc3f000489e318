#pragma once

namespace fallow::runtime {

/// Makes this process a worker: takes its orders on `control_fd`, loads the code, waits for the
/// lease's client and serves it. Returns an exit status.
int run_worker(int control_fd);

}  // namespace fallow::runtime
