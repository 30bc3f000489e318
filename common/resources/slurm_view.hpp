#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/units.hpp"
#include "common/base/users.hpp"

/// What the manager and an executor tell each other under Slurm. proto/fallow/v1/slurm.proto
/// describes each member.
namespace fallow::node {

using JobId = std::uint32_t;
/// Several jobs may have this one.
inline constexpr JobId kUnknownJob = 0;

struct JobShare {
  enum class Phase { starting, running, completing };

  JobId job = 0;
  UserId user = 0;
  Phase phase = Phase::starting;
  std::set<unsigned> cores{};
  Bytes memory = 0;
  std::string closes{};

  bool operator==(const JobShare&) const = default;
};

struct NodeView {
  std::uint64_t covers = 0;
  std::string closed{};
  unsigned cores = 0;
  std::set<unsigned> system_cores{};
  Bytes memory = 0;
  unsigned reserve_cores = 0;
  bool only_when_idle = false;
  bool one_user = false;
  std::vector<JobShare> jobs{};
  unsigned threads = 1;
  bool needs_plugin = false;
  bool only_idle_domains = false;

  bool operator==(const NodeView&) const = default;
};

struct Lendable {
  unsigned cores = 0;
  Bytes memory = 0;
  std::set<unsigned> withheld{};
  Bytes lendable_memory = 0;
  std::string reason{};
  bool one_user = false;
  std::optional<UserId> owner{};
  unsigned job_cores = 0;
  Bytes job_memory = 0;
  std::string cpus{};
  bool needs_operator = false;
  std::string job_protection{};

  /// That of a node that lends all that it has.
  static Lendable whole(unsigned cores, Bytes memory) { return {cores, memory, {}, memory}; }

  bool operator==(const Lendable&) const = default;
};

}  // namespace fallow::node
