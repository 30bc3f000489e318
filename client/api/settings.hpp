#pragma once

#include "common/base/clock.hpp"
#include "common/base/locations.hpp"
#include "common/base/process.hpp"

namespace fallow::client {

/// config/client.toml describes each key.
struct Settings {
  std::string manager;  ///< Empty if nothing names one.
  std::string key_file = default_key_file();
  /// What a key file would hold. If it is set, the file is not used.
  std::string key_text;
  /// If it is set, we are a user of a site, and the key is not used.
  std::string certificate;
  std::string munge_socket;
  Duration heartbeat_timeout = 5s;
  bool private_cluster = true;

  /// The site's file, then the user's, then the environment: the last to set a key wins, except
  /// that nothing lifts the site's ban on private clusters.
  static Settings find(const std::string& site_folder = kSiteConfigFolder,
                       const std::string& user_folder = user_config_folder(),
                       const Environment& environment = current_environment());
};

}  // namespace fallow::client
