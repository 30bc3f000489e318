#include "executor/config/settings.hpp"

#include <filesystem>

#include "common/base/text.hpp"
#include "common/rpc/target.hpp"
#include "common/transport/registry.hpp"
#include "common/wire/limits.hpp"
#include "executor/config/job_part.hpp"

namespace fallow::executor {
namespace {

constexpr std::uint16_t kMetricsPort = 7472;

node::Topology read_lent(Config& config, const node::Topology& machine) {
  int cores = 0;
  node::Topology lent{.machine_cores = machine.machine_cores, .machine_cpus = machine.machine_cpus};
  config.read("cores", cores, 0, limits::kCoresPerNode);
  config.read_bytes("memory", lent.memory);
  config.check("memory", [&] {
    if (lent.memory <= limits::kMemoryPerNode) return;
    fail(ErrorCode::bad_config, "the most is {}", format_bytes(limits::kMemoryPerNode));
  });
  if (lent.memory == 0) lent.memory = machine.memory;
  const std::size_t count = cores == 0 ? machine.cores.size() : static_cast<std::size_t>(cores);
  for (std::size_t id = 0; id < count; ++id) {
    lent.cores.push_back(machine.cores[id % machine.cores.size()]);
    // It stands in for a larger machine.
    if (count > machine.machine_cores) lent.cores.back().place = static_cast<unsigned>(id);
  }
  lent.machine_domains = machine.machine_domains;
  if (count > machine.machine_cores) {
    lent.machine_cores = lent.machine_cpus = static_cast<unsigned>(count);
    lent.machine_domains.clear();
    for (const node::Core& core : lent.cores) lent.machine_domains.push_back(core.domain);
  }
  return lent;
}

std::vector<std::string> read_transports(Config& config) {
  std::vector<std::string> choices{"auto"};
  std::vector<std::string> transports;
  config.read("network.transports", choices);
  config.check("network.transports", [&] {
    if (choices.empty()) fail(ErrorCode::bad_config, R"(name at least one, or "auto")");
    for (const std::string& choice : choices) {
      for (const std::string& name : transport::expand_choice(choice)) transports.push_back(name);
    }
  });
  return transports;
}

/// A prolog should end within Slurm's MessageTimeout, ten seconds by default.
void read_short_time(Config& config, const std::string& key, Duration& value, Duration least,
                     Duration most) {
  config.read(key, value, least);
  config.check(key, [&] {
    if (value > most)
      fail(ErrorCode::bad_config, "a job waits for this, so the most is {}", format_duration(most));
  });
}

void read_slurm(Config& config, Settings& settings) {
  const std::string mode = config.read_choice("slurm.mode", {"off", "resident", "job"});
  if (mode == "resident") settings.slurm = SlurmMode::resident;
  if (mode == "job") settings.slurm = SlurmMode::job;
  config.read_path("slurm.hook_folder", settings.hook_folder);
  settings.hook_folder = std::filesystem::absolute(settings.hook_folder).lexically_normal();
  config.read("slurm.worker_nice", settings.worker_nice, 0, 19);
  settings.job_protection =
      config.read_choice("slurm.job_protection", {"auto", "resctrl", "probe", "none"});
  config.read("slurm.job_slowdown_percent", settings.job_slowdown_percent, 0, 1000);
  config.read("slurm.leave_after", settings.leave_after, 1s);
  read_short_time(config, "reclaim.grace", settings.grace, 0s, 2s);
  read_short_time(config, "reclaim.deadline", settings.death_deadline, 100ms, 4s);
  config.read("reclaim.stop_grace", settings.stop_grace, 0s);
}

void read_address(Config& config, Settings& settings) {
  std::string address;
  config.read("network.address", address);
  config.check("network.address", [&] {
    if (address.empty()) return;
    settings.address = lower(address) == "auto" ? rpc::address_towards(settings.manager)
                                                : IpAddress::local(address);
  });
}

void read_nics(Config& config, Settings& settings, const node::Topology& machine) {
  std::vector<std::string> names;
  config.read("network.worker_addresses", names);
  config.check("network.worker_addresses", [&] {
    if (!names.empty() && !settings.address)
      fail(ErrorCode::bad_config, "set network.address too, at which clients reach the executor");
    const auto add = [&](const IpAddress& address) {
      settings.nics.push_back({address.host(), machine.domains_near(address.interface())});
    };
    if (names.empty() && settings.address) add(*settings.address);
    for (const std::string& name : names) add(IpAddress::local(name));
  });
}

}  // namespace

std::string Settings::worker_address(unsigned core, std::size_t turn) const {
  if (nics.empty()) return IpAddress::loopback().host();
  std::vector<Nic> nearest = nics;
  std::erase_if(nearest, [&](const Nic& nic) {
    return !nic.near_domains.contains(lent.cores.at(core).domain);
  });
  const std::vector<Nic>& choice = nearest.empty() ? nics : nearest;
  return choice[turn % choice.size()].address;
}

Settings Settings::read(Config& config, const node::Topology& machine) {
  Settings settings;
  read_slurm(config, settings);
  std::optional<JobPart> job;
  config.check("slurm.mode", [&] {
    if (settings.slurm == SlurmMode::job) job = JobPart::from(current_environment(), machine);
  });
  if (job) settings.name = job->name;
  config.read("name", settings.name);
  config.check("name", [&] {
    if (check_name(settings.name, "a node's name").find_first_of("/,") == std::string::npos) return;
    fail(ErrorCode::bad_config, "a node's name may hold no / or comma");
  });
  config.check("slurm.hook_folder", [&] {
    if (settings.slurm == SlurmMode::resident)
      rpc::parse_target(hook::socket_path(settings.hook_folder, settings.name));
  });
  config.read("manager", settings.manager);
  config.check("manager", [&] { settings.manager = rpc::parse_target(settings.manager); });
  settings.access = rpc::Access::read(config);
  config.read("heartbeat_timeout", settings.heartbeat_timeout, 500ms);
  settings.lent = read_lent(config, job ? job->topology : machine);
  // A user needs one stream for each grant, and each holds a start order.
  settings.access.open_requests = static_cast<int>(2 * settings.lent.cores.size()) + 32;
  settings.limits = config.read_choice("limits", {"auto", "cgroups", "rlimits"});
  config.read_path("scratch", settings.scratch);
  config.read_bytes("scratch_per_core", settings.scratch_per_core);
  config.read_bytes("scratch_floor", settings.scratch_floor);
  config.read("private_tmp", settings.has_private_tmp);
  config.read("report_usage_every", settings.report_every, 10ms);
  config.read("spare_workers", settings.spare_workers, 0, 1024);
  config.read_bytes("code_cache", settings.code_cache);

  read_address(config, settings);
  read_nics(config, settings, machine);
  std::string ports;
  config.read("network.ports", ports);
  config.check("network.ports", [&] { settings.ports = PortRange::parse(ports); });
  config.read("network.traffic_class", settings.rdma.traffic_class, -1, 255);
  config.read("network.ack_timeout", settings.rdma.ack_timeout, -1, 31);
  settings.transports = read_transports(config);
  settings.images = ImageSettings::read(config, settings.access.is_site);
  settings.web = http::Settings::read(config, kMetricsPort, false);
  return settings;
}

std::vector<std::string> Settings::live_keys() {
  return {"requests_per_second", "spare_workers",
          "report_usage_every",  "reclaim.",
          "network.transports",  "sandbox.",
          "images.max_size",     "images.build_folders",
          "images.add_features", "images.hide_features",
          "web.open_metrics"};
}

bool Settings::adopt(const Settings& fresh) {
  // What a node may offer depends on its mode, which only a restart changes.
  const ImageSettings old = images;
  if (fresh.access.is_site == access.is_site) images = fresh.images;
  const bool offers_another =
      transports != fresh.transports || images.capabilities.features != old.capabilities.features;
  access.requests_per_second = fresh.access.requests_per_second;
  spare_workers = fresh.spare_workers;
  report_every = fresh.report_every;
  grace = fresh.grace;
  stop_grace = fresh.stop_grace;
  death_deadline = fresh.death_deadline;
  transports = fresh.transports;
  images.cache = old.cache;
  images.cache_size = old.cache_size;
  web.has_open_metrics = fresh.web.has_open_metrics;
  return offers_another;
}

}  // namespace fallow::executor
