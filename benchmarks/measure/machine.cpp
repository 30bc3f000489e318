#include "benchmarks/measure/machine.hpp"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

/// What follows `key` and a separator on the first line that starts with it.
std::string look_up(const std::string& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    std::erase(line, '"');
    return printable(trim(key.empty() ? line : line.substr(line.find_first_of(":=") + 1)));
  }
  return "";
}

std::string rdma_devices() {
  std::vector<std::string> devices;
  std::error_code none;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/class/infiniband", none)) {
    const std::string folder = entry.path();
    const bool is_software = !std::filesystem::exists(folder + "/device/vendor", none) ||
                             std::filesystem::exists(folder + "/parent", none);
    devices.push_back(fmt::format("{} ({})", printable(entry.path().filename().string()),
                                  is_software ? "software" : look_up(folder + "/ports/1/rate")));
  }
  std::ranges::sort(devices);
  return join(devices, ", ");
}

std::string fabric_version() {
  void* library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return "";
  const auto version = reinterpret_cast<std::uint32_t (*)()>(dlsym(library, "fi_version"))();
  dlclose(library);
  return fmt::format("{}.{}", version >> 16, version & 0xffff);
}

}  // namespace

Facts describe_machine() {
  utsname system{};
  uname(&system);
  const bool is_virtual =
      (look_up("/proc/cpuinfo", "flags") + " ").find(" hypervisor ") != std::string::npos;
  Facts facts{
      {"host", printable(system.nodename)},
      {"architecture", system.machine},
      {"cpu", look_up("/proc/cpuinfo", "model name")},
      {"cpus", std::to_string(sysconf(_SC_NPROCESSORS_ONLN))},
      {"governor", look_up("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")},
      {"mhz", look_up("/proc/cpuinfo", "cpu MHz")},
      {"clock", look_up("/sys/devices/system/clocksource/clocksource0/current_clocksource")},
      {"memory", format_bytes(static_cast<Bytes>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)))},
      {"virtual", is_virtual ? "yes" : ""},
      {"rdma", rdma_devices()},
      {"system", look_up("/etc/os-release", "PRETTY_NAME")},
      {"kernel", printable(system.release)},
      {"glibc", gnu_get_libc_version()},
      {"libfabric", fabric_version()}};
  std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
  return facts;
}

Bytes peak_resident_bytes(int pid) {
  return parse_bytes(look_up(fmt::format("/proc/{}/status", pid), "VmHWM"));
}

}  // namespace fallow::bench
