#include "common/node/own_cgroup.hpp"

#include <algorithm>
#include <fstream>

#include "common/base/text.hpp"

namespace fallow::node {
namespace {

bool lists(const std::string& list, const std::string& name) {
  return std::ranges::count(split(list, ','), name) > 0;
}

std::optional<std::filesystem::path> membership(const std::string& controller) {
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const auto fields = split(line, ':');
    if (fields.size() >= 3 && lists(fields[1], controller))
      return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return {};
}

}  // namespace

std::optional<CgroupPlace> own_cgroup(const std::string& controller) {
  const auto group = membership(controller);
  std::optional<CgroupPlace> place;
  std::ifstream mounts("/proc/self/mountinfo");
  // The last mount that fits, since it may hide the earlier ones.
  for (std::string line; group && std::getline(mounts, line);) {
    const auto fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (controller.empty() ? type != "cgroup2"
                           : type != "cgroup" || !lists(fields.back(), controller))
      continue;
    // A container's mount shows only a part of the hierarchy.
    const auto below = group->lexically_relative(fields[3]);
    if (below.empty() || *below.begin() == "..") continue;
    place = {fields[4], below == "." ? std::filesystem::path(fields[4]) : fields[4] / below};
  }
  return place;
}

}  // namespace fallow::node
