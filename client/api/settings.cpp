#include "client/api/settings.hpp"

#include <sys/stat.h>

#include "common/base/config.hpp"
#include "common/base/process.hpp"
#include "common/rpc/key.hpp"
#include "common/rpc/target.hpp"

namespace fallow::client {
namespace {

/// A user's own cluster must work on a machine that also has the site's.
void use_key(Settings& settings, const std::string& path) {
  settings.key_file = path;
  settings.certificate.clear();
}

void read_client_file(Settings& settings, const std::string& path) {
  struct stat ignored{};
  if (lstat(path.c_str(), &ignored) != 0) return;
  Config config = Config::load(path);
  config.read("manager", settings.manager);
  config.check("manager", [&] {
    if (!settings.manager.empty()) settings.manager = rpc::parse_target(settings.manager);
  });
  std::string key_file;
  config.read_path("key_file", key_file);
  if (!key_file.empty()) use_key(settings, key_file);
  config.read_path("certificate", settings.certificate);
  config.read("munge_socket", settings.munge_socket);
  config.read("heartbeat_timeout", settings.heartbeat_timeout, 500ms);
  bool allowed = true;
  config.read("private_cluster", allowed);
  settings.private_cluster = settings.private_cluster && allowed;
  config.finish();
}

}  // namespace

Settings Settings::find(const std::string& site_folder, const std::string& user_folder,
                        const Environment& environment) {
  const auto variable = [&](const char* name) {
    const std::string value = value_of(environment, name);
    return value.empty() ? std::nullopt : std::optional(value);
  };
  Settings settings;
  read_client_file(settings, site_folder + "/client.toml");
  read_client_file(settings, user_folder + "/client.toml");
  if (const auto path = variable("FALLOW_KEY_FILE")) {
    use_key(settings, expand_home(*path));
  } else if (const auto text = variable(rpc::kKeyVariable)) {
    use_key(settings, std::string("$") + rpc::kKeyVariable);
    settings.key_text = *text;
  }
  try {
    if (const auto text = variable("FALLOW_MANAGER")) settings.manager = rpc::parse_target(*text);
  } catch (const Error& error) {
    fail(ErrorCode::bad_config, "FALLOW_MANAGER: {}", error.what());
  }
  return settings;
}

}  // namespace fallow::client
