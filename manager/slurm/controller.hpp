#pragma once

#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/process.hpp"
#include "manager/slurm/records.hpp"

namespace fallow::manager::slurm {

/// Asks Slurm, through its commands: libslurm's ABI and the JSON's schema change with each release.
/// Every method blocks, and throws if Slurm does not answer. Thread-safe.
class Controller : NonMovable {
 public:
  /// `folder` has Slurm's programs; if it is empty, PATH has.
  Controller(std::string folder, Duration timeout)
      : folder_(std::move(folder)), timeout_(timeout) {}

  /// Fails what is under way, and whatever is asked later.
  void cancel() const { cancelled_.raise(); }

  [[nodiscard]] Setup setup() const;
  [[nodiscard]] Snapshot snapshot(const Setup& setup) const;
  /// Nothing if it holds no node.
  [[nodiscard]] std::optional<Job> job(JobId id) const;
  [[nodiscard]] Accounting accounting(const Setup& setup) const;
  /// From a process of its own, which can be killed if the user database hangs.
  [[nodiscard]] Identity identity(UserId uid) const;

  [[nodiscard]] Command command(std::vector<std::string> arguments) const;
  [[nodiscard]] std::string run(const Command& command, std::string_view input = {}) const;

 private:
  [[nodiscard]] std::vector<Job> jobs(std::vector<std::string> arguments) const;

  std::string folder_;
  Duration timeout_;
  EventFd cancelled_;
};

}  // namespace fallow::manager::slurm
