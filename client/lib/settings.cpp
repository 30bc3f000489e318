#include "client/lib/settings.hpp"

#include <sys/stat.h>

#include "common/base/config.hpp"
#include "common/base/process.hpp"
#include "common/rpc/target.hpp"

namespace fallow::client {
namespace {

void read_file(Settings& settings, const std::string& path) {
  struct stat ignored{};
  if (lstat(path.c_str(), &ignored) != 0) return;
  Config config = Config::load(path);
  config.read("manager", settings.manager);
  config.check("manager", [&] {
    if (!settings.manager.empty()) settings.manager = rpc::parse_target(settings.manager);
  });
  config.read_path("key_file", settings.key_file);
  bool allowed = true;
  config.read("private_cluster", allowed);
  settings.private_cluster = settings.private_cluster && allowed;
  config.finish();
}

}  // namespace

Settings Settings::find(const std::string& site_folder, const std::string& user_folder) {
  Settings settings;
  read_file(settings, site_folder + "/client.toml");
  read_file(settings, user_folder + "/client.toml");
  if (const auto path = environment_variable("FALLOW_KEY_FILE"))
    settings.key_file = expand_home(*path);
  try {
    if (const auto text = environment_variable("FALLOW_MANAGER"))
      settings.manager = rpc::parse_target(*text);
  } catch (const Error& error) {
    fail(ErrorCode::bad_config, "FALLOW_MANAGER: {}", error.what());
  }
  return settings;
}

}  // namespace fallow::client
