#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fallow::node {

struct CgroupPlace {
  std::filesystem::path mount;
  std::filesystem::path folder;  ///< At or below `mount`.
};

/// Where this process is in the hierarchy of a v1 controller or, with "", in the v2 hierarchy.
std::optional<CgroupPlace> own_cgroup(const std::string& controller);

}  // namespace fallow::node
