#include <sys/statvfs.h>
#include <unistd.h>

#include "client/tools/doctor/checks.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/transport/devices.hpp"
#include "common/transport/locked_memory.hpp"
#include "common/transport/registry.hpp"
#include "common/wire/frame.hpp"

namespace fallow::doctor {
namespace {

/// Half of it is for payloads, which so can have 128 MiB.
constexpr Bytes kAmpleLockedMemory = 256 * kMiB;
constexpr Bytes kAmpleSpace = 256 * kMiB;

std::string remedy_for(const transport::RdmaPort& port) {
  if (port.link_layer != "InfiniBand")
    return "Bring its network interface up, which `rdma link` names, and check the cable";
  if (port.physical_state != "LinkUp") return "Check the cable and the switch's port; see `ibstat`";
  return "The link has no subnet manager. Start opensm, or the switch's";
}

/// Returns the address at which it listens, or throws what stopped it at the last.
std::string open_at_any(const std::string& transport, const std::vector<IpAddress>& addresses) {
  if (addresses.empty()) fail(ErrorCode::no_transport, "no interface has an IP address");
  for (auto address = addresses.begin();; ++address) {
    try {
      transport::listen(transport, {address->host(), random_bytes(wire::kSecretBytes)});
      return address->host();
    } catch (const Error&) {
      if (address + 1 == addresses.end()) throw;
    }
  }
}

}  // namespace

Finding judge_locked_memory(std::optional<Bytes> limit, bool has_device,
                            const std::string& remedy) {
  const std::string message = "the limit is " + (limit ? format_bytes(*limit) : "not in force");
  if (!limit || *limit >= kAmpleLockedMemory) return {"locked memory", Level::ok, message};
  if (!has_device) return {"locked memory", Level::ok, message + ", which only RDMA would mind"};
  return {"locked memory", Level::warning,
          message + ", so RDMA copies large payloads, or gives way to a slower transport", remedy};
}

void check_locked_memory(Findings& findings) {
  findings.add(
      judge_locked_memory(transport::locked_memory_limit(), !transport::native_transports().empty(),
                          "Set memlock to unlimited in /etc/security/limits.conf; for jobs, set "
                          "PropagateResourceLimitsExcept=MEMLOCK in slurm.conf"));
}

void check_devices(Findings& findings) {
  const std::vector<transport::RdmaPort> ports = transport::rdma_ports();
  if (ports.empty()) findings.add({"devices", Level::note, "this machine has no RDMA device"});
  const bool has_a_link = std::ranges::count(ports, "ACTIVE", &transport::RdmaPort::state) > 0;
  for (const transport::RdmaPort& port : ports) {
    const std::string what =
        fmt::format("{} port {} ({}) is {}", port.device, port.port, port.link_layer, port.state);
    if (port.state == "ACTIVE") {
      findings.ok("devices", what + ", at " + port.rate);
    } else {
      // A card's second port is often left without a cable.
      findings.add({"devices", has_a_link ? Level::note : Level::fault,
                    fmt::format("{}, and its link {}", what, port.physical_state),
                    remedy_for(port)});
    }
  }
}

void check_transports(Findings& findings, const std::optional<IpAddress>& address) {
  const std::set<std::string> native = transport::native_transports();
  std::string remedy;
  bool crosses_machines = false;
  for (const std::string& name : transport::expand_choice("auto")) {
    const transport::Transport& row = transport::find(name);
    // A client's address depends on the node that it calls.
    std::vector<IpAddress> addresses = address ? std::vector{*address} : IpAddress::all_local();
    if (!address)
      std::erase_if(addresses,
                    [&](const auto& it) { return it.is_loopback() == native.contains(name); });
    try {
      const std::string host = open_at_any(name, addresses);
      findings.ok("transports",
                  row.shares_memory ? name + " opens" : fmt::format("{} opens at {}", name, host));
      crosses_machines = crosses_machines || !row.shares_memory;
    } catch (const Error& error) {
      const auto* unavailable = dynamic_cast<const transport::Unavailable*>(&error);
      remedy = unavailable != nullptr ? unavailable->remedy : row.remedy;
      const std::string message = fmt::format("{} is unusable: {}", name, error.what());
      if (row.shares_memory || native.contains(name)) {
        findings.add({"transports", row.is_fallback ? Level::note : Level::fault, message, remedy});
      } else {
        findings.add({"transports", Level::note, message});
      }
    }
  }
  if (!crosses_machines) {
    findings.add({"transports", Level::warning, "no transport reaches another machine", remedy});
  }
}

void check_host_name(Findings& findings) {
  const std::string name = host_name();
  const char* remedy = "Give the name its real address in DNS or /etc/hosts";
  try {
    const IpAddress address = IpAddress::resolve(name);
    if (!address.is_loopback()) return findings.ok("host name", name + " is " + address.host());
    findings.add({"host name", Level::note,
                  fmt::format("{} resolves to {}, which other machines cannot reach. Fallow works "
                              "around that, and MPI may not",
                              name, address.host()),
                  remedy});
  } catch (const Error&) {
    findings.add({"host name", Level::warning, name + " does not resolve", remedy});
  }
}

void check_folder(Findings& findings, const std::string& what, const std::string& path,
                  const std::string& remedy) {
  const std::string name = fmt::format("{}, {},", what, printable(path));
  struct statvfs disk{};
  if (access(path.c_str(), W_OK | X_OK) != 0 || statvfs(path.c_str(), &disk) != 0) {
    return findings.add(
        {"folders", Level::warning, name + " cannot be written: " + errno_text(), remedy});
  }
  const Bytes space = disk.f_bavail * disk.f_frsize;
  const std::string message = fmt::format("{} has {} free", name, format_bytes(space));
  if (space >= kAmpleSpace || disk.f_blocks == 0) return findings.ok("folders", message);
  findings.add({"folders", Level::warning, message, "Make room there. Or: " + remedy});
}

}  // namespace fallow::doctor
