#include "manager/service/settings.hpp"

#include "common/rpc/target.hpp"

namespace fallow::manager {
namespace {

/// In the file, 0 is no limit.
Load read_quota(Config& config, const std::string& table, const Load& inherited) {
  int cores = inherited.cores == kUnlimited.cores ? 0 : static_cast<int>(inherited.cores);
  Bytes memory = inherited.memory;
  config.read(table + ".cores", cores, 0, std::numeric_limits<int>::max());
  config.read_bytes(table + ".memory", memory);
  return {cores == 0 ? kUnlimited.cores : static_cast<std::uint64_t>(cores),
          memory == 0 ? kUnlimited.memory : memory};
}

Quotas read_quotas(Config& config) {
  Quotas quotas{read_quota(config, "quotas", kUnlimited)};
  for (const std::string& name : config.tables_in("quotas.users")) {
    const std::string table = "quotas.users." + name;
    const Load quota = read_quota(config, table, quotas.everyone);
    config.check(table, [&] { quotas.users[parse_user(name)] = quota; });
  }
  return quotas;
}

}  // namespace

Settings Settings::read(Config& config) {
  Settings settings;
  config.read("listen", settings.listen);
  config.check("listen", [&] { settings.listen = rpc::parse_target(settings.listen); });
  settings.access = rpc::Access::read(config);
  std::vector<std::string> operators;
  config.read("operators", operators);
  config.check("operators", [&] {
    for (const std::string& name : operators) settings.access.operators.insert(parse_user(name));
  });
  config.read("heartbeat_timeout", settings.heartbeat_timeout, 500ms);
  config.read_path("audit_log", settings.audit_log);
  config.read("leases.max_time_limit", settings.policy.longest_lease, 1s);
  settings.policy.quotas = read_quotas(config);
  config.read_path("usage.database", settings.usage_database);
  if (settings.usage_database.ends_with("/:memory:")) settings.usage_database = ":memory:";
  return settings;
}

}  // namespace fallow::manager
