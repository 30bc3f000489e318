#include "manager/service/settings.hpp"

#include "common/rpc/target.hpp"

namespace fallow::manager {

Settings Settings::read(Config& config) {
  Settings settings;
  config.read("listen", settings.listen);
  config.check("listen", [&] { settings.listen = rpc::parse_target(settings.listen); });
  config.read_path("key_file", settings.key_file);
  config.read("leases.max_time_limit", settings.max_time_limit, 1s);
  return settings;
}

}  // namespace fallow::manager
