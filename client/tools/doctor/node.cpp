#include <unistd.h>

#include <fstream>

#include "client/tools/doctor/checks.hpp"
#include "common/base/capture.hpp"
#include "common/base/config.hpp"
#include "common/base/text.hpp"
#include "common/node/features.hpp"
#include "common/node/own_cgroup.hpp"
#include "common/node/sandbox_probe.hpp"
#include "common/rpc/target.hpp"

namespace fallow::doctor {
namespace {

/// The executor is the judge of its own config.
void have_executor_check(const std::string& path) {
  const CapturedOutput said =
      run_aloud({{sibling_program("fallow-executor"), "--config", path, "--check"}}, {}, false);
  std::string_view text = trim(said.ending);
  text = trim(text.substr(std::min(text.size(), text.find(':') + 1)));
  if (said.status != 0) throw Error(ErrorCode::bad_config, std::string(text));
}

NodeConfig read_node_config(Config& config, const std::string& path) {
  NodeConfig node{path};
  config.read("name", node.name);
  config.read("manager", node.manager);
  node.manager = rpc::parse_target(node.manager);
  config.read_path("key_file", node.key_file);
  config.read("munge_socket", node.munge_socket);
  config.read_path("slurm.hook_folder", node.hook_folder);
  node.is_site = config.read_choice("mode", {"personal", "site"}) == "site";
  node.is_beside_slurm = config.read_choice("slurm.mode", {"off", "resident", "job"}) == "resident";
  std::string address;
  config.read("network.address", address);
  if (!address.empty())
    node.address =
        lower(address) == "auto" ? rpc::address_towards(node.manager) : IpAddress::local(address);
  return node;
}

/// Those of the two that workers need and that this machine lacks.
std::vector<std::string> missing_controllers() {
  std::vector<std::string> missing;
  const auto unified = node::own_cgroup("");
  std::string offered;
  if (unified) std::getline(std::ifstream(unified->mount / "cgroup.controllers"), offered);
  for (const std::string name : {"memory", "cpuset"}) {
    if (!node::own_cgroup(name) && std::ranges::count(split(offered, ' '), name) == 0)
      missing.push_back(name);
  }
  return missing;
}

}  // namespace

std::optional<NodeConfig> check_node_config(Findings& findings, const std::string& given_path) {
  const std::string path =
      given_path.empty() ? kSiteConfigFolder + std::string("/executor.toml") : given_path;
  if (given_path.empty() && access(path.c_str(), F_OK) != 0) return {};
  std::optional<NodeConfig> node;
  findings.attempt("node config", "Fix " + quote(path), [&] {
    Config config = Config::load(path);
    // A package puts the sample there, on machines that are no nodes too.
    if (given_path.empty() && config.keys_unlike(Config::parse("version = 1", "")).empty()) return;
    if (given_path.empty() && geteuid() != 0) {
      return findings.add({"node config", Level::note,
                           "this machine is a node, and was not checked as one",
                           "Run `fallow doctor` as root, or give --config"});
    }
    std::string listen;
    config.read("listen", listen);
    if (!listen.empty()) {
      fail(ErrorCode::bad_config,
           "{} is a manager's, and not an executor's. Check it with `fallow-manager --check "
           "--config FILE`",
           quote(path));
    }
    have_executor_check(path);
    node = read_node_config(config, path);
    findings.ok("node config", printable(path) + " is valid");
    if (!rpc::is_local(node->manager) && (!node->address || node->address->is_loopback())) {
      findings.add({"node config", Level::fault, "only clients on this machine can use the node",
                    "Set network.address to an interface, such as \"ib0\""});
    }
  });
  return node;
}

void check_cgroups(Findings& findings, const NodeConfig& node) {
  const Level level = node.is_site ? Level::fault : Level::warning;
  if (const auto missing = missing_controllers(); !missing.empty()) {
    return findings.add(
        {"cgroups", level, "this machine has no controller for " + join(missing, " or "),
         "Mount cgroups, and take any cgroup_disable off the kernel's command line"});
  }
  const auto v1 = node::own_cgroup("memory");
  const std::string folder = (v1 ? v1 : node::own_cgroup("")).value_or(node::CgroupPlace()).folder;
  if (access(folder.c_str(), W_OK) == 0)
    return findings.ok("cgroups", fmt::format("v{}, and this user may make them", v1 ? 1 : 2));
  findings.add({"cgroups", level,
                fmt::format("this user cannot write to {}: {}", printable(folder), errno_text()),
                "Run the executor as root, or in a systemd unit with Delegate=yes"});
}

void check_user_namespaces(Findings& findings) {
  if (node::has_user_namespaces()) {
    const std::string program = find_program("bwrap");
    const std::string why = program.empty() ? "" : node::why_unusable("bubblewrap", program, true);
    if (why.empty()) return;
    return findings.add(
        {"sandboxes", Level::warning, "an ordinary user cannot run bubblewrap: " + why,
         "Where AppArmor restricts user namespaces, give bwrap a profile with `userns`"});
  }
  findings.add({"sandboxes", Level::warning, "user namespaces are off, and every sandbox needs one",
                "Set user.max_user_namespaces above 0, and any kernel.unprivileged_userns_clone to "
                "1, with sysctl"});
}

}  // namespace fallow::doctor
