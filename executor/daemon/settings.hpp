#pragma once

#include "common/base/address.hpp"
#include "common/base/config.hpp"
#include "common/base/locations.hpp"
#include "common/base/port_range.hpp"
#include "common/node/topology.hpp"
#include "common/rpc/gate.hpp"

namespace fallow::executor {

/// config/executor.toml describes each key.
struct Settings {
  std::string name = host_name().substr(0, host_name().find('.'));
  std::string manager = default_manager_address();
  rpc::Access access;
  Duration heartbeat_timeout = 30s;
  std::string limits;  ///< "auto", "cgroups" or "rlimits".
  std::string scratch = "/var/lib/fallow/scratch";
  Duration report_every = 10s;
  /// What is lent. A core's id is its position.
  node::Topology lent;
  int spare_workers = 2;
  Bytes code_cache = 2 * kGiB;
  /// With none, only this machine can reach the executor and its workers.
  std::optional<IpAddress> address;
  PortRange ports;
  std::vector<std::string> transports;

  [[nodiscard]] std::string worker_address() const {
    return address ? address->host() : "127.0.0.1";
  }

  static Settings read(Config& config, const node::Topology& machine);
};

}  // namespace fallow::executor
