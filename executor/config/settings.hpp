#pragma once

#include "common/base/config.hpp"
#include "common/base/locations.hpp"
#include "common/http/settings.hpp"
#include "common/net/address.hpp"
#include "common/net/port_range.hpp"
#include "common/net/rdma_settings.hpp"
#include "common/node/topology.hpp"
#include "common/rpc/authenticator.hpp"
#include "executor/config/hook_folder.hpp"
#include "executor/config/image_settings.hpp"

namespace fallow::executor {

enum class SlurmMode {
  off,
  resident,  ///< It runs beside slurmd, and lends what jobs leave.
  job,       ///< It runs in a job, and lends that job's cores.
};

/// config/executor.toml describes each key.
struct Settings {
  std::string name = short_host_name();
  std::string manager = default_manager_address();
  rpc::Access access;
  Duration heartbeat_timeout = 30s;
  std::string limits;  ///< "auto", "cgroups" or "rlimits".
  std::string scratch = "/var/lib/fallow/scratch";
  // With 0, each follows from the size of the disk.
  Bytes scratch_per_core = 0;
  Bytes scratch_floor = 0;
  bool has_private_tmp = true;
  Duration report_every = 10s;
  /// What is lent. A core's id is its position.
  node::Topology lent;
  int spare_workers = 2;
  Bytes code_cache = 2 * kGiB;
  /// With none, only this machine can reach the executor and its workers.
  std::optional<IpAddress> address;
  PortRange ports;
  RdmaSettings rdma;
  std::vector<std::string> transports;
  struct Nic {
    std::string address;
    std::set<unsigned> near_domains;  ///< The NUMA nodes nearest to it.
  };
  std::vector<Nic> nics;  ///< Those on which workers listen.
  Duration grace = 50ms;
  Duration stop_grace = 10s;
  Duration death_deadline = 2s;
  SlurmMode slurm = SlurmMode::off;
  std::string hook_folder = hook::kDefaultFolder;
  int worker_nice = 19;
  std::string job_protection;  ///< "auto", "resctrl", "probe" or "none".
  int job_slowdown_percent = 3;
  Duration leave_after = 60s;
  bool is_tethered_from_afar = false;
  std::string unsent_file;  ///< For usage that the manager has yet to store.
  ImageSettings images;
  http::Settings web;

  /// Of the nearest NIC. Of several that are as near, `turn` picks one.
  [[nodiscard]] std::string worker_address(unsigned core, std::size_t turn) const;

  static Settings read(Config& config, const node::Topology& machine);
  /// The keys whose values `adopt` takes.
  static std::vector<std::string> live_keys();
  /// Returns whether the manager must be told.
  bool adopt(const Settings& fresh);
};

}  // namespace fallow::executor
