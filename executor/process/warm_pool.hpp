#pragma once

#include <list>
#include <memory>

#include "executor/process/worker_process.hpp"

namespace fallow::executor {

/// Workers that are started and have run nobody's code, so that a lease need not wait for an exec.
class WarmPool : NonMovable {
 public:
  WarmPool(Launcher& launcher, EventLoop& loop, std::size_t wanted);

  /// A spare, or a new worker if there is none.
  std::unique_ptr<WorkerProcess> take();
  /// Keeps spares to `cpus`. With none, there are no spares.
  void confine(const std::vector<int>& cpus);
  void resize(std::size_t wanted);
  [[nodiscard]] std::size_t size() const { return ready_.size(); }

 private:
  void refill();
  void refill_after(Duration delay);

  Launcher& launcher_;
  EventLoop& loop_;
  std::size_t wanted_;
  std::optional<std::vector<int>> cpus_;
  std::list<std::unique_ptr<WorkerProcess>> ready_;
  Subscription refill_;
};

}  // namespace fallow::executor
