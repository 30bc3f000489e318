#pragma once

#include "common/http/settings.hpp"
#include "common/rpc/authenticator.hpp"
#include "manager/scheduler/scheduler.hpp"
#include "manager/slurm/lending.hpp"
#include "manager/slurm/pilot_jobs.hpp"

namespace fallow::manager {

struct SlurmSettings {
  enum class Mode { off, resident, pilot };

  Mode mode = Mode::off;
  std::string bin_folder;
  Duration poll_every = 5s;
  Duration accounts_every = 1min;
  Duration timeout = 20s;
  slurm::Rules rules;
};

/// config/manager.toml describes each key.
struct Settings {
  std::string listen = default_manager_address();
  rpc::Access access;
  Duration heartbeat_timeout = 5s;
  SchedulingPolicy policy;
  std::string usage_database = default_state_folder() + "/usage.db";
  std::string audit_log = default_state_folder() + "/audit.log";
  SlurmSettings slurm;
  manager::slurm::PilotSettings pilots;
  http::Settings web;

  static Settings read(Config& config);
  /// The keys whose values `adopt` takes.
  static std::vector<std::string> live_keys();
  void adopt(const Settings& fresh);
};

}  // namespace fallow::manager
