#pragma once

#include "common/base/locations.hpp"
#include "manager/slurm/controller.hpp"
#include "manager/slurm/pilot_autoscaler.hpp"

namespace fallow::manager::slurm {

/// config/manager.toml describes each.
struct PilotSettings {
  PilotLimits limits;
  std::vector<std::string> sbatch_options;
  std::string address = "auto";
  std::vector<std::string> transports{"auto"};
  std::string log_folder = default_state_folder() + "/pilots";
};

/// One manager's pilot jobs in Slurm's queue, which it knows by their name. Every method blocks,
/// and throws if Slurm does not answer. Thread-safe.
class PilotJobs {
 public:
  /// Pilots find the manager at `manager`, and its key in `key_file`.
  PilotJobs(const Controller& controller, PilotSettings settings, const std::string& manager,
            const std::string& key_file);

  [[nodiscard]] JobId submit() const;
  /// Without those that are completing.
  [[nodiscard]] std::map<JobId, PilotAutoscaler::Listed> list() const;
  void cancel(JobId job) const;
  void cancel_all() const;
  /// What a job that has ended said last. Its log goes.
  [[nodiscard]] std::string take_last_words(JobId job) const;

 private:
  [[nodiscard]] std::string log_path(const std::string& job) const;

  const Controller& controller_;
  PilotSettings settings_;
  std::string name_;
  std::string script_;
};

/// The job of the node that a pilot has registered as.
std::optional<JobId> job_of_node(const std::string& name);

}  // namespace fallow::manager::slurm
