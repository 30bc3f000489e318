#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "client/tools/doctor/checks.hpp"
#include "common/base/capture.hpp"
#include "common/base/text.hpp"
#include "common/node/slurm_commands.hpp"

namespace fallow::doctor {
namespace {

std::string plugin_file(const std::string& path, const std::string& folders) {
  for (const std::string& folder : split(folders, ':')) {
    const auto file = std::filesystem::path(folder) / path;
    if (access(file.c_str(), F_OK) == 0) return file;
  }
  return path;
}

/// The SLURM_VERSION_NUMBER that it was built with. The file is read, and never loaded.
std::optional<unsigned> plugin_release(const std::string& path) {
  constexpr std::string_view kMark = "Fallow's plugin for Slurm 0x";
  std::ifstream file(path);
  for (std::string text; std::getline(file, text, '\0');) {
    if (const std::size_t at = text.find(kMark); at != std::string::npos)
      return static_cast<unsigned>(std::strtoul(&text[at + kMark.size()], nullptr, 16));
  }
  return {};
}

Finding judge_plugin_file(const std::string& path) {
  const std::string build = fmt::format(
      "Run `cc -shared -fPIC -o {} spank_fallow.c` in share/fallow/deploy/slurm/spank, with this "
      "Slurm's headers, and restart slurmd",
      shell_word(path));
  const auto release = plugin_release(path);
  if (!release)
    return {"Slurm", Level::fault, quote(path) + " is missing, or is not Fallow's plugin", build};
  // This machine's, which may be older than the controller's.
  const std::string said = output_of(node::slurm_command({"scontrol", "--version"}), 20s);
  const std::string version = split(trim(said), ' ').back();
  const std::string built_for = fmt::format("{}.{:02}", *release >> 16U, *release >> 8U & 0xffU);
  if (*release >> 8U != node::slurm_release(version) >> 8U) {
    return {"Slurm", Level::fault,
            fmt::format("{} was built for Slurm {}, and {} will not load it", quote(path),
                        built_for, printable(version)),
            build};
  }
  return {"Slurm", Level::ok, fmt::format("{} is built for Slurm {}", printable(path), built_for)};
}

Finding judge_loaded_plugin(const node::PluginEntry& plugin, const NodeConfig& node) {
  const auto hook = node::hook_of_loaded_plugin(node.hook_folder);
  if (!hook) {
    return {"Slurm", Level::fault,
            "no slurmd has loaded the plugin with the executor's hook_folder",
            fmt::format("Restart slurmd. If that does not help, give the plugin folder={} in {}",
                        printable(node.hook_folder), quote(plugin.listed_in))};
  }
  if (access(hook->c_str(), X_OK) != 0) {
    return {"Slurm", Level::fault, "the plugin runs " + quote(*hook) + ", which is not there",
            "Give it hook=PATH in " + quote(plugin.listed_in) + ", and restart slurmd"};
  }
  return {"Slurm", Level::ok, "slurmd has loaded the plugin"};
}

}  // namespace

void check_slurm_plugin(Findings& findings, const node::PluginEntry& plugin,
                        const std::string& folders, const NodeConfig* node) {
  if (plugin.is_required) {
    findings.add({"Slurm", Level::warning,
                  "the plugin is required, so every job will fail if Slurm cannot load it, as "
                  "after an upgrade",
                  "Make it optional in " + quote(plugin.listed_in)});
  }
  try {
    findings.add(judge_plugin_file(plugin_file(plugin.path, folders)));
  } catch (const Error& error) {
    findings.add({"Slurm", Level::warning,
                  std::string("the plugin was not checked: ") + error.what(),
                  "Run this where `scontrol --version` works"});
  }
  // Only root may open the lock.
  if (node != nullptr && geteuid() == 0) findings.add(judge_loaded_plugin(plugin, *node));
}

}  // namespace fallow::doctor
