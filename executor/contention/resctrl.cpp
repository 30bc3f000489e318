#include "executor/contention/resctrl.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <fstream>

#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/log.hpp"
#include "common/base/procfs.hpp"
#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

unsigned number_in(const fs::path& file) {
  unsigned number = 0;
  if (!(std::ifstream(file) >> number))
    fail(ErrorCode::system, "{} has no number", quote(file.string()));
  return number;
}

/// Only the default tells the unit.
std::string limited_bandwidth(const std::string& unlimited, unsigned least) {
  constexpr unsigned kMiBPerSecond = 2048;
  constexpr unsigned kEighthsOfAGBPerSecond = 16;
  const auto most = to_number<std::uint64_t>(unlimited);
  if (most == 100) return std::to_string(std::max(10U, least));
  return std::to_string(most >= UINT32_MAX ? kMiBPerSecond : kEighthsOfAGBPerSecond);
}

/// An eighth of the ways. Intel wants them next to each other.
std::string limited_cache(const std::string& unlimited, unsigned least) {
  const std::uint64_t all = std::stoull(unlimited, nullptr, 16);
  const unsigned ways = std::max({static_cast<unsigned>(std::popcount(all)) / 8, least, 1U});
  return fmt::format("{:x}", ((std::uint64_t{1} << ways) - 1)
                                 << std::countr_zero(all | 1ULL << 63));
}

}  // namespace

Resctrl::Resctrl(const Places& places, const std::string& name, const node::Topology& lent,
                 pid_t launcher)
    : group_(places.mount / name), lent_(lent) {
  if (!fs::exists(places.mount / "info/MB"))
    fail(ErrorCode::system, "{} has no allocation of memory bandwidth", places.mount.string());
  std::set<unsigned> all;
  for (const node::Core& core : lent.cores) {
    const unsigned id =
        number_in(places.cpus / fmt::format("cpu{}/cache/index3/id", core.cpus.front()));
    caches_[core.domain].insert(id);
    all.insert(id);
  }
  // Only a new group shows the settings that limit nothing.
  rmdir(group_.c_str());
  fs::create_directory(group_);
  try {
    read_settings(places.mount / "info");
    limit(all);  // So that a refusal shows now.
    limit({});
    write_file(group_ / "tasks", std::to_string(launcher));
  } catch (const std::exception&) {
    rmdir(group_.c_str());
    throw;
  }
  for (const pid_t spare : descendants_of(launcher)) std::ofstream(group_ / "tasks") << spare;
}

Resctrl::~Resctrl() { rmdir(group_.c_str()); }

void Resctrl::read_settings(const fs::path& info) {
  for (const std::string& line : split(read_file(group_ / "schemata"), '\n')) {
    const std::string resource(trim(line.substr(0, line.find(':'))));
    const bool is_cache = resource.starts_with("L3");
    if (!is_cache && resource != "MB") continue;
    const unsigned least =
        number_in(info / resource / (is_cache ? "min_cbm_bits" : "min_bandwidth"));
    for (const std::string& entry : split(line.substr(line.find(':') + 1), ';')) {
      const std::string value(trim(entry.substr(entry.find('=') + 1)));
      settings_[resource][static_cast<unsigned>(std::stoul(entry))] = {
          value, is_cache ? limited_cache(value, least) : limited_bandwidth(value, least)};
    }
  }
}

void Resctrl::limit(const std::set<unsigned>& caches) {
  limited_ = caches;
  std::string schemata;
  for (const auto& [resource, by_cache] : settings_) {
    std::vector<std::string> entries;
    for (const auto& [cache, setting] : by_cache) {
      entries.push_back(fmt::format("{}={}", cache,
                                    caches.contains(cache) ? setting.limited : setting.unlimited));
    }
    schemata += fmt::format("{}:{}\n", resource, join(entries, ";"));
  }
  write_file(group_ / "schemata", schemata);
}

void Resctrl::review(const std::set<unsigned>& job_cores) {
  std::set<unsigned> caches;
  for (const unsigned core : job_cores) {
    const std::set<unsigned>& near = caches_.at(lent_.cores.at(core).domain);
    caches.insert(near.begin(), near.end());
  }
  try {
    if (caches != limited_) limit(caches);
  } catch (const Error& error) {
    log::warning("workers may slow the jobs: {}", error.what());
  }
}

}  // namespace fallow::executor
