#pragma once

#include "common/base/config.hpp"
#include "common/base/locations.hpp"

namespace fallow::manager {

/// config/manager.toml describes each key.
struct Settings {
  std::string listen = default_manager_address();
  std::string key_file = default_key_file();
  Duration max_time_limit = 24h;

  static Settings read(Config& config);
};

}  // namespace fallow::manager
