#pragma once

#include <functional>

#include "common/base/process.hpp"
#include "common/image/needs.hpp"

namespace fallow::node {

/// What this machine offers to images.
struct NodeCapabilities {
  image::Features features;
  /// The paths of the sandboxes' programs, by the sandbox's name.
  std::map<std::string, std::string> sandboxes;
  /// What a build needs in order to find the compilers and libraries, and their folders outside
  /// /usr.
  Environment build_environment;
  std::vector<std::string> build_folders;

  /// Programs and libraries are looked for where `environment` says. It takes a few milliseconds.
  static NodeCapabilities discover(const Environment& environment, bool with_gpus);
};

/// Every sandbox is made of one.
bool has_user_namespaces();

/// The compilers and libraries of a system that has files of those names.
image::Features software_among(const std::function<bool(const std::string& name)>& has_file);
/// Whether a need is one that `software_among` may meet.
bool is_software(const std::string& need);

}  // namespace fallow::node
