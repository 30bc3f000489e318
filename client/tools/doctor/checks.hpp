#pragma once

#include "client/api/connection.hpp"
#include "client/tools/doctor/findings.hpp"
#include "common/base/units.hpp"
#include "common/net/address.hpp"
#include "common/node/slurm_plugin.hpp"
#include "fallow/v1/manager.pb.h"

/// What `fallow doctor` looks at. A check adds what it finds, and throws nothing.
namespace fallow::doctor {

/// What the checks need of an executor's config.
struct NodeConfig {
  std::string path;
  std::string name = short_host_name();
  std::string manager = default_manager_address();
  std::string key_file = default_key_file();
  std::string munge_socket{};
  std::string hook_folder = "/run/fallow-executor";
  std::optional<IpAddress> address{};
  bool is_site = false;
  bool is_beside_slurm = false;
};

// In machine.cpp: this machine, be it a client's or a node.

void check_locked_memory(Findings& findings);
void check_devices(Findings& findings);
void check_transports(Findings& findings, const std::optional<IpAddress>& address);
void check_host_name(Findings& findings);
void check_folder(Findings& findings, const std::string& what, const std::string& path,
                  const std::string& remedy);
/// Of a worker, or of this process.
Finding judge_locked_memory(std::optional<Bytes> limit, bool has_device, const std::string& remedy);

// In node.cpp.

/// Nothing if this machine is no node, or its config cannot be used.
std::optional<NodeConfig> check_node_config(Findings& findings, const std::string& given_path);
void check_cgroups(Findings& findings, const NodeConfig& node);
void check_user_namespaces(Findings& findings);

// In slurm.cpp.

void check_slurm(Findings& findings, const std::optional<NodeConfig>& node);

// In slurm_plugin.cpp.

/// `folders` is Slurm's PluginDir, and `node` is null unless this machine lends.
void check_slurm_plugin(Findings& findings, const node::PluginEntry& plugin,
                        const std::string& folders, const NodeConfig* node);

// In cluster.cpp.

struct Cluster {
  std::shared_ptr<detail::Connection> connection;
  v1::ListNodesReply listing{};
  std::int64_t clock_lead_ms = 0;  ///< Of the manager's over ours.
};

/// Nothing if the manager cannot be asked.
std::optional<Cluster> check_manager(Findings& findings, const std::optional<NodeConfig>& node);
void check_nodes(Findings& findings, const Cluster& cluster);
/// `lead_ms` is how far `whose` clock is ahead of `other`.
Finding judge_clock(std::int64_t lead_ms, const std::string& whose, const std::string& other);

// In wasm.cpp.

void check_wasm_compiler(Findings& findings);
Finding judge_wasm_tools(const v1::NodeContact& node);

// In calls.cpp.

/// Calls a function on each node, and on one of them in each of its sandboxes.
void check_calls(Findings& findings, const Cluster& cluster, const std::string& probe);

}  // namespace fallow::doctor
