#pragma once

#include <string>

namespace fallow {

inline constexpr const char* kSiteConfigFolder = "/etc/fallow";

/// $XDG_CONFIG_HOME/fallow, or ~/.config/fallow.
std::string user_config_folder();

/// $XDG_CACHE_HOME/fallow, or ~/.cache/fallow.
std::string user_cache_folder();

/// Where the cluster's key is unless configured: in the site's folder for root, else the user's.
std::string default_key_file();

/// $XDG_STATE_HOME/fallow, or ~/.local/state/fallow.
std::string user_state_folder();
/// /var/lib/fallow for root, else the user's.
std::string default_state_folder();

/// Where the manager listens unless configured: a Unix socket in a folder that only we can enter.
std::string default_manager_address();

/// Replaces a leading "~/".
std::string expand_home(const std::string& path);

}  // namespace fallow
