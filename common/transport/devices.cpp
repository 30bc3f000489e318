#include "common/transport/devices.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "common/base/text.hpp"

namespace fallow::transport {
namespace {

std::set<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    found.insert(entry->path());
  return found;
}

/// Less the number in "4: ACTIVE".
std::string attribute(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return printable(trim(std::string_view(line).substr(line.find(':') + 1)));
}

}  // namespace

std::vector<RdmaPort> rdma_ports() {
  std::vector<RdmaPort> ports;
  for (const auto& device : entries_of("/sys/class/infiniband")) {
    std::error_code ignored;
    const std::string driver = read_symlink(device / "device/driver", ignored).filename();
    for (const auto& port : entries_of(device / "ports")) {
      ports.push_back({device.filename(), port.filename(), driver, attribute(port / "state"),
                       attribute(port / "phys_state"), attribute(port / "link_layer"),
                       attribute(port / "rate")});
    }
  }
  return ports;
}

std::set<std::string> native_transports() {
  std::set<std::string> found;
  for (const RdmaPort& port : rdma_ports()) {
    if (port.driver == "efa") {
      found.insert("fabric:efa");
    } else {
      found.insert({"verbs", "fabric:verbs"});
    }
  }
  if (!entries_of("/sys/class/cxi").empty()) found.insert("fabric:cxi");
  return found;
}

}  // namespace fallow::transport
