#include "manager/service/settings.hpp"

#include <filesystem>

#include "common/base/text.hpp"
#include "common/node/slurm_commands.hpp"
#include "common/rpc/target.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager {
namespace {

constexpr std::uint16_t kPagePort = 7471;

Resources read_quota(Config& config, const std::string& table, const Resources& inherited) {
  int cores = -1;
  Bytes memory = inherited.memory;
  config.read(table + ".cores", cores, 0, std::numeric_limits<int>::max());
  config.read_bytes(table + ".memory", memory);
  return {cores < 0 ? inherited.cores : static_cast<std::uint64_t>(cores), memory};
}

Quotas read_quotas(Config& config) {
  Quotas quotas{read_quota(config, "quotas", kUnlimited)};
  // For everybody, 0 is no limit. For one user, it is nothing.
  if (quotas.everyone.cores == 0) quotas.everyone.cores = kUnlimited.cores;
  if (quotas.everyone.memory == 0) quotas.everyone.memory = kUnlimited.memory;
  for (const std::string& name : config.tables_in("quotas.users")) {
    const std::string table = "quotas.users." + name;
    const Resources quota = read_quota(config, table, quotas.everyone);
    config.check(table, [&] { quotas.users[parse_user(name)] = quota; });
  }
  return quotas;
}

slurm::Names read_names(Config& config, const std::string& key) {
  std::vector<std::string> names;
  config.read(key, names);
  std::erase(names, "");
  return {names.begin(), names.end()};
}

void read_count(Config& config, const std::string& key, unsigned& count, int least, int most) {
  auto value = static_cast<int>(count);
  config.read(key, value, least, most);
  count = static_cast<unsigned>(value);
}

SlurmSettings read_slurm(Config& config) {
  SlurmSettings settings;
  const std::string mode = config.read_choice("slurm.mode", {"off", "resident", "pilot"});
  if (mode == "resident") settings.mode = SlurmSettings::Mode::resident;
  if (mode == "pilot") settings.mode = SlurmSettings::Mode::pilot;
  config.read_path("slurm.bin_folder", settings.bin_folder);
  config.read("slurm.poll_every", settings.poll_every, 100ms);
  config.read("slurm.accounts_every", settings.accounts_every, 100ms);
  config.read("slurm.timeout", settings.timeout, 100ms);

  slurm::Rules& rules = settings.rules;
  rules.partitions = read_names(config, "slurm.partitions");
  rules.except_partitions = read_names(config, "slurm.except_partitions");
  std::vector<std::string> lists;
  config.read("slurm.except_nodes", lists);
  std::erase(lists, "");
  config.check("slurm.except_nodes", [&] {
    for (std::string& name : read_hosts(lists, "it", kMostInAFile))
      rules.except_nodes.insert(std::move(name));
  });
  config.read("slurm.only_idle_nodes", rules.only_idle_nodes);
  config.read("slurm.only_idle_numa_nodes", rules.only_idle_numa_nodes);
  config.read("slurm.one_user_per_node", rules.one_user_per_node);
  config.read("slurm.opt_out", rules.opt_out);
  read_count(config, "slurm.reserve_cores", rules.reserve_cores, 0, limits::kCoresPerNode);
  config.read_bytes("slurm.reserve_memory", rules.reserve_memory);
  config.read("slurm.observe_only", rules.observe_only);
  // Else the site would believe that nothing is lent.
  config.check("slurm.observe_only", [&] {
    if (rules.observe_only && mode != "resident")
      fail(ErrorCode::bad_config, "it needs slurm.mode = \"resident\"");
  });
  return settings;
}

slurm::PilotSettings read_pilots(Config& config) {
  slurm::PilotSettings pilots;
  PilotCapacity& most = pilots.limits.most;
  read_count(config, "pilots.max_pilots", most.nodes, 1, 10'000);
  read_count(config, "pilots.cores", most.cores, 1, limits::kCoresPerNode);
  most.memory = 0;
  config.read_bytes("pilots.memory", most.memory);
  if (most.memory == 0) most.memory = most.cores * kGiB;
  config.check("pilots.memory", [&] {
    if (most.memory >= limits::kLeastMemory && most.memory <= limits::kMemoryPerNode) return;
    fail(ErrorCode::bad_config, "it must be from {} to {}", format_bytes(limits::kLeastMemory),
         format_bytes(limits::kMemoryPerNode));
  });
  config.read("pilots.time_limit", pilots.limits.time_limit, 1min);
  config.read("pilots.idle", pilots.limits.idle, 1s);
  config.read("pilots.drain_before", pilots.limits.drain_before, 0s);
  std::vector<std::string> options;
  config.read("pilots.sbatch_options", options);
  for (const std::string& option : options) {
    // "-A physics" is two words, and "--comment=two words" is one.
    const bool is_one_word = option.find('=') < option.find(' ');
    std::ranges::copy(is_one_word ? std::vector{option} : split(option, ' '),
                      std::back_inserter(pilots.sbatch_options));
  }
  std::erase(pilots.sbatch_options, "");
  config.check("pilots.sbatch_options",
               [&] { std::ranges::for_each(pilots.sbatch_options, node::check_pilot_option); });
  config.read("pilots.address", pilots.address);
  config.read("pilots.transports", pilots.transports);
  config.read_path("pilots.log_folder", pilots.log_folder);
  pilots.log_folder = std::filesystem::absolute(pilots.log_folder);
  return pilots;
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
  config.read("leases.reclaim_for_share", settings.policy.reclaims);
  config.read("leases.min_run_time", settings.policy.min_run_time, 200ms);
  settings.policy.quotas = read_quotas(config);
  config.read_path("usage.database", settings.usage_database);
  if (settings.usage_database.ends_with("/:memory:")) settings.usage_database = ":memory:";
  settings.slurm = read_slurm(config);
  settings.pilots = read_pilots(config);
  settings.web = http::Settings::read(config, kPagePort, true);
  config.check("web.listen", [&] {
    if (settings.web.listen == settings.listen && !settings.listen.ends_with(":0"))
      fail(ErrorCode::bad_config, "`listen` has that port. Choose another");
  });
  if (settings.slurm.mode != SlurmSettings::Mode::pilot) return settings;
  settings.policy.pilots = settings.pilots.limits.most;
  config.check("slurm.mode", [&] {
    if (settings.access.is_site)
      fail(ErrorCode::bad_config, "pilots are one user's jobs, so they need mode = \"personal\"");
    if (settings.listen.starts_with("unix"))
      fail(ErrorCode::bad_config, "pilots must reach the manager: set `listen` to HOST:PORT");
  });
  return settings;
}

std::vector<std::string> Settings::live_keys() {
  return {"operators",
          "requests_per_second",
          "leases.",
          "quotas.",
          "web.open_metrics",
          "web.open_page",
          "slurm.accounts_every",
          "slurm.observe_only",
          "slurm.partitions",
          "slurm.except_partitions",
          "slurm.except_nodes",
          "slurm.only_idle_nodes",
          "slurm.only_idle_numa_nodes",
          "slurm.one_user_per_node",
          "slurm.opt_out",
          "slurm.reserve_cores",
          "slurm.reserve_memory"};
}

void Settings::adopt(const Settings& fresh) {
  access.operators = fresh.access.operators;
  access.requests_per_second = fresh.access.requests_per_second;
  policy.longest_lease = fresh.policy.longest_lease;
  policy.reclaims = fresh.policy.reclaims;
  policy.min_run_time = fresh.policy.min_run_time;
  policy.quotas = fresh.policy.quotas;
  web.has_open_metrics = fresh.web.has_open_metrics;
  web.has_open_page = fresh.web.has_open_page;
  slurm.accounts_every = fresh.slurm.accounts_every;
  slurm.rules = fresh.slurm.rules;
}

}  // namespace fallow::manager
