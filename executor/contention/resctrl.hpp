#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>

#include "common/node/topology.hpp"
#include "executor/contention/job_protection.hpp"

namespace fallow::executor {

/// Has the processor limit the workers' memory bandwidth and their part of the last cache, on each
/// NUMA node that has a job. Workers are in the group by process and not by CPU, so a group that a
/// killed executor leaves slows no job.
class Resctrl final : public JobProtection {
 public:
  struct Places {
    std::filesystem::path mount = "/sys/fs/resctrl";
    std::filesystem::path cpus = "/sys/devices/system/cpu";
  };

  /// The group has `launcher`, and so every worker. Throws if bandwidth cannot be limited.
  Resctrl(const Places& places, const std::string& name, const node::Topology& lent,
          pid_t launcher);
  ~Resctrl() override;

  [[nodiscard]] const char* method() const override { return "resctrl"; }
  void review(const std::set<unsigned>& job_cores) override;

 private:
  struct Setting {
    std::string unlimited;
    std::string limited;
  };

  void read_settings(const std::filesystem::path& info);
  void limit(const std::set<unsigned>& caches);

  std::filesystem::path group_;
  const node::Topology& lent_;
  std::map<unsigned, std::set<unsigned>> caches_;  ///< Their ids, by NUMA node.
  /// By resource, and then by cache.
  std::map<std::string, std::map<unsigned, Setting>> settings_;
  std::set<unsigned> limited_;
};

}  // namespace fallow::executor
