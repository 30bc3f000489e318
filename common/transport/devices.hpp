#pragma once

#include <set>
#include <string>
#include <vector>

/// This machine's fast network devices, as sysfs shows them. It opens none.
namespace fallow::transport {

struct RdmaPort {
  std::string device;
  std::string port;
  std::string driver;
  std::string state;           ///< "ACTIVE", "INIT", "DOWN".
  std::string physical_state;  ///< "LinkUp", "Polling", "Disabled".
  std::string link_layer;
  std::string rate;
};

std::vector<RdmaPort> rdma_ports();

/// The transports that the devices are made for, whether or not they work.
std::set<std::string> native_transports();

}  // namespace fallow::transport
