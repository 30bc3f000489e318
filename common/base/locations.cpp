#include "common/base/locations.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "common/base/process.hpp"
#include "common/base/users.hpp"

namespace fallow {
namespace {

std::string home_folder() {
  if (auto home = environment_variable("HOME")) return *home;
  const auto account = find_account(geteuid());
  return account ? account->home : "/";
}

}  // namespace

std::string user_config_folder() {
  if (auto folder = environment_variable("XDG_CONFIG_HOME")) return *folder + "/fallow";
  return home_folder() + "/.config/fallow";
}

std::string user_cache_folder() {
  return environment_variable("XDG_CACHE_HOME").value_or(home_folder() + "/.cache") + "/fallow";
}

std::string default_key_file() {
  return (geteuid() == 0 ? kSiteConfigFolder : user_config_folder()) + "/cluster.key";
}

std::string user_state_folder() {
  return environment_variable("XDG_STATE_HOME").value_or(home_folder() + "/.local/state") +
         "/fallow";
}

std::string default_state_folder() {
  return geteuid() == 0 ? "/var/lib/fallow" : user_state_folder();
}

std::string default_manager_address() {
  // Not XDG_RUNTIME_DIR: it differs between a login and a job, and goes at logout.
  if (geteuid() == 0) return "unix:/run/fallow/manager.sock";
  return fmt::format("unix:/tmp/fallow-{}/manager.sock", geteuid());
}

std::string expand_home(const std::string& path) {
  return path.starts_with("~/") ? home_folder() + path.substr(1) : path;
}

}  // namespace fallow
