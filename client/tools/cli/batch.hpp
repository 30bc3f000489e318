#pragma once

#include <fallow/future.hpp>

#include "common/base/handle.hpp"
#include "common/cli/command_line.hpp"

/// What `fallow map` and `fallow run` share.
namespace fallow::cli {

/// When a batch stops for its failures.
struct Halt {
  int failures = 0;  ///< 0 is never.
  bool is_percent = false;
  bool ends_running = false;
};

struct BatchOptions {
  LeaseOptions lease;
  int workers = 0;  ///< 0 is as many as there are CPUs here.
  Halt halt;
  MapOptions map{.in_order = false};
  std::string output_folder;
  bool is_not_repeatable = false;
  bool resumes = false;
};

void add_batch_options(const CommandLine& line, BatchOptions& options);

/// The tasks that are left to do, numbered from 0. What `start` and `finish` throw fails one task,
/// except that an error of the system's, such as a full disk, ends the batch.
class Tasks : NonMovable {
 public:
  virtual ~Tasks() = default;

  [[nodiscard]] virtual std::size_t count() const = 0;
  /// For messages.
  [[nodiscard]] virtual std::string name(std::size_t task) const = 0;
  virtual void adjust(detail::Binding& /*binding*/) {}
  virtual detail::AsyncCall* start(std::size_t task, const Function& function) = 0;
  /// Takes over the job, which has ended.
  virtual void finish(std::size_t task, const Function& function,
                      detail::AsyncCall* async_call) = 0;
  /// Of a call that has ended, before it is its turn to `finish`.
  [[nodiscard]] virtual bool has_failed(const detail::AsyncCall& async_call) const;
  /// Whether `finish` prints.
  [[nodiscard]] virtual bool prints() const { return false; }

  std::size_t done_before = 0;
};

/// Returns an exit status. After SIGINT or SIGTERM the caller tidies up, and then dies of it.
int run_batch(BatchOptions options, const std::string& function, Tasks& tasks);

}  // namespace fallow::cli
