#include "executor/contention/activity.hpp"

#include <fmt/core.h>

#include <fstream>
#include <sstream>

#include "common/base/text.hpp"

namespace fallow::executor {

std::set<int> CpuActivity::busy_among(const std::set<int>& cpus) {
  constexpr std::uint64_t kFewestTicks = 8;
  std::map<int, Ticks> now;
  std::ifstream statistics("/proc/stat");
  for (std::string line; std::getline(statistics, line) && line.starts_with("cpu");) {
    std::istringstream fields(line);
    std::string name;
    fields >> name;
    const auto cpu = to_number<int>(name.substr(3));
    if (!cpu || !cpus.contains(*cpu)) continue;
    Ticks& ticks = now[*cpu];
    // The fourth and fifth are idle and iowait. Those after the eighth are counted twice.
    for (std::uint64_t field = 0, count = 0; field < 8 && fields >> count; ++field) {
      ticks.all += count;
      if (field == 3 || field == 4) ticks.idle += count;
    }
    const auto last = last_.find(*cpu);
    if (last == last_.end()) continue;
    const std::uint64_t passed = ticks.all - last->second.all;
    ticks.is_busy = 4 * (ticks.idle - last->second.idle) < 3 * passed;
    if (passed < kFewestTicks) ticks = last->second;
  }
  last_ = std::move(now);
  std::set<int> busy;
  for (const auto& [cpu, ticks] : last_) {
    if (ticks.is_busy) busy.insert(cpu);
  }
  return busy;
}

void clear_touched_memory(const std::vector<pid_t>& processes) {
  for (const pid_t pid : processes) std::ofstream(fmt::format("/proc/{}/clear_refs", pid)) << 1;
}

TouchedMemory touched_memory(const std::vector<pid_t>& processes) {
  TouchedMemory sum;
  for (const pid_t pid : processes) {
    std::ifstream figures(fmt::format("/proc/{}/smaps_rollup", pid));
    Bytes kibibytes = 0;
    for (std::string name; figures >> name;) {
      if (name == "Referenced:" && figures >> kibibytes) sum.surely += kibibytes * kKiB;
      const bool is_huge =
          name == "AnonHugePages:" || name.ends_with("PmdMapped:") || name.ends_with("_Hugetlb:");
      if (is_huge && figures >> kibibytes) sum.in_huge_pages += kibibytes * kKiB;
    }
  }
  return sum;
}

}  // namespace fallow::executor
