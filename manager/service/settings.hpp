#pragma once

#include "common/rpc/gate.hpp"
#include "manager/ledger/ledger.hpp"

namespace fallow::manager {

/// config/manager.toml describes each key.
struct Settings {
  std::string listen = default_manager_address();
  rpc::Access access;
  Duration heartbeat_timeout = 5s;
  Policy policy;
  std::string usage_database = default_state_folder() + "/usage.db";
  std::string audit_log = default_state_folder() + "/audit.log";

  static Settings read(Config& config);
};

}  // namespace fallow::manager
