#include "executor/daemon/settings.hpp"

#include "common/base/text.hpp"
#include "common/rpc/target.hpp"
#include "common/transport/rendezvous.hpp"
#include "common/wire/limits.hpp"

namespace fallow::executor {
namespace {

node::Topology read_lent(Config& config, const node::Topology& machine) {
  int cores = 0;
  node::Topology lent;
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

}  // namespace

Settings Settings::read(Config& config, const node::Topology& machine) {
  Settings settings;
  config.read("name", settings.name);
  config.check("name", [&] {
    if (check_name(settings.name, "a node's name").find_first_of("/,") == std::string::npos) return;
    fail(ErrorCode::bad_config, "a node's name may hold no / or comma");
  });
  config.read("manager", settings.manager);
  config.check("manager", [&] { settings.manager = rpc::parse_target(settings.manager); });
  settings.access = rpc::Access::read(config);
  config.read("heartbeat_timeout", settings.heartbeat_timeout, 500ms);
  settings.lent = read_lent(config, machine);
  // A user needs one stream for each grant, and each holds a start order.
  settings.access.open_requests = static_cast<int>(2 * settings.lent.cores.size()) + 32;
  settings.limits = config.read_choice("limits", {"auto", "cgroups", "rlimits"});
  config.read_path("scratch", settings.scratch);
  config.read("report_usage_every", settings.report_every, 10ms);
  config.read("spare_workers", settings.spare_workers, 0, 1024);
  config.read_bytes("code_cache", settings.code_cache);

  std::string address;
  config.read("network.address", address);
  config.check("network.address", [&] {
    if (!address.empty()) settings.address = IpAddress::local(address);
  });
  std::string ports;
  config.read("network.ports", ports);
  config.check("network.ports", [&] { settings.ports = PortRange::parse(ports); });
  settings.transports = read_transports(config);
  return settings;
}

}  // namespace fallow::executor
