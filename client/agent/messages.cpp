#include "client/agent/messages.hpp"

#include <array>

namespace fallow::agent {
namespace {

constexpr std::array kClusterVariables{"FALLOW_MANAGER", "FALLOW_KEY_FILE", "FALLOW_KEY"};

bool chooses_a_cluster(const std::string& entry) {
  return std::ranges::count(kClusterVariables, variable_name(entry)) > 0;
}

}  // namespace

Cluster Cluster::in(const Environment& environment) {
  Cluster cluster;
  for (const std::string name : kClusterVariables) {
    if (const std::string value = value_of(environment, name); !value.empty())
      cluster.variables.push_back(fmt::format("{}={}", name, value));
  }
  return cluster;
}

Cluster Cluster::here() {
  Cluster cluster;
  for (const char* name : kClusterVariables) {
    if (const auto value = environment_variable(name))
      cluster.variables.push_back(fmt::format("{}={}", name, *value));
  }
  return cluster;
}

void Cluster::put_into(Environment& environment) const {
  std::erase_if(environment, chooses_a_cluster);
  environment.insert(environment.end(), variables.begin(), variables.end());
}

const char* name_of(BatchState state) {
  static constexpr std::array kNames{"queued", "waiting", "running",  "paused",
                                     "done",   "failed",  "cancelled"};
  return kNames.at(static_cast<std::size_t>(state));
}

}  // namespace fallow::agent
