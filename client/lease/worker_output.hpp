#pragma once

#include <functional>
#include <map>
#include <string>

#include "common/base/clock.hpp"
#include "common/base/handle.hpp"

namespace fallow::client {

/// Writes to standard error what one grant's workers print there, with a label on each line. On a
/// terminal, the progress bars of all of the process's workers are redrawn below the cursor.
/// Elsewhere a worker's bars are printed now and then. One thread at a time may use it.
class WorkerOutput : NonMovable {
 public:
  WorkerOutput() = default;
  ~WorkerOutput();

  /// `progress` replaces the bars of the worker with this label.
  void print(const std::string& label, const std::string& lines, const std::string& progress);
  /// Runs `write`, whose text may go to the same terminal, with the bars out of its way.
  static void without_bars(const std::function<void()>& write);

 private:
  std::map<std::string, Time> next_log_of_progress_;
  bool has_drawn_ = false;
};

}  // namespace fallow::client
