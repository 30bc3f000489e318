#include "common/base/locations.hpp"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <vector>

#include "common/base/process.hpp"

namespace fallow {
namespace {

std::optional<std::string> password_field(unsigned uid, char* passwd::* field) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> space(16384);
  getpwuid_r(uid, &entry, space.data(), space.size(), &found);
  if (found == nullptr) return {};
  return entry.*field;
}

std::string home_folder() {
  if (auto home = environment_variable("HOME")) return *home;
  return password_field(geteuid(), &passwd::pw_dir).value_or("/");
}

}  // namespace

std::string user_config_folder() {
  if (auto folder = environment_variable("XDG_CONFIG_HOME")) return *folder + "/fallow";
  return home_folder() + "/.config/fallow";
}

std::string default_key_file() {
  return (geteuid() == 0 ? kSiteConfigFolder : user_config_folder()) + "/cluster.key";
}

std::string default_manager_address() {
  // Not XDG_RUNTIME_DIR: it differs between a login and a job, and goes at logout.
  if (geteuid() == 0) return "unix:/run/fallow/manager.sock";
  return fmt::format("unix:/tmp/fallow-{}/manager.sock", geteuid());
}

std::string expand_home(const std::string& path) {
  return path.starts_with("~/") ? home_folder() + path.substr(1) : path;
}

std::string user_name(unsigned uid) {
  return password_field(uid, &passwd::pw_name).value_or(std::to_string(uid));
}

}  // namespace fallow
