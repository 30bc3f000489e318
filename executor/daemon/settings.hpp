#pragma once

#include "common/base/address.hpp"
#include "common/base/config.hpp"
#include "common/base/locations.hpp"
#include "common/node/topology.hpp"

namespace fallow::executor {

/// config/executor.toml describes each key.
struct Settings {
  std::string name = host_name().substr(0, host_name().find('.'));
  std::string manager = default_manager_address();
  std::string key_file = default_key_file();
  /// What is lent. A core's id is its position.
  node::Topology lent;
  int spare_workers = 2;
  Bytes code_cache = 2 * kGiB;
  /// With none, only this machine can reach the executor and its workers.
  std::optional<IpAddress> address;
  int port = 0;
  std::vector<std::string> transports;

  [[nodiscard]] std::string worker_address() const {
    return address ? address->host() : "127.0.0.1";
  }

  static Settings read(Config& config, const node::Topology& machine);
};

}  // namespace fallow::executor
