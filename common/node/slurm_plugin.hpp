#pragma once

#include <optional>
#include <string>
#include <vector>

/// Finds Fallow's SPANK plugin, deploy/slurm/spank, on this machine.
namespace fallow::node {

/// Where Slurm's programs look unless slurm.conf has PlugStackConfig.
std::string default_plugstack();

struct PluginEntry {
  std::string listed_in;
  bool is_required = false;
  std::string path{};
};

/// The line for spank_fallow.so in a plugstack.conf, or in a file that it includes.
std::optional<PluginEntry> find_plugin(const std::string& plugstack);

/// The program that the plugin runs, if a slurmd that is alive has loaded it with this folder.
std::optional<std::string> hook_of_loaded_plugin(const std::string& hook_folder);

/// The files that match a shell's pattern.
std::vector<std::string> files_matching(const std::string& pattern);

}  // namespace fallow::node
