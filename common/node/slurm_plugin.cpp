#include "common/node/slurm_plugin.hpp"

#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/process.hpp"

namespace fallow::node {
namespace {

constexpr int kMostNestedIncludes = 4;

std::optional<PluginEntry> find_plugin_in(const std::filesystem::path& file, int depth) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::string kind;
    std::string path;
    std::istringstream(line.substr(0, line.find('#'))) >> kind >> path;
    if (kind != "include") {
      if (path.ends_with("spank_fallow.so")) return PluginEntry{file, kind == "required", path};
    } else if (depth > 0) {
      for (const std::string& included : files_matching(file.parent_path() / path)) {
        if (auto found = find_plugin_in(included, depth - 1)) return found;
      }
    }
  }
  return {};
}

}  // namespace

std::string default_plugstack() {
  std::filesystem::path conf = "/etc/slurm/slurm.conf";
  // A slurmd that gets its config from the controller keeps it there.
  if (access(conf.c_str(), F_OK) != 0) conf = "/run/slurm/conf/slurm.conf";
  conf = environment_variable("SLURM_CONF").value_or(conf);
  return conf.replace_filename("plugstack.conf");
}

std::optional<PluginEntry> find_plugin(const std::string& plugstack) {
  return find_plugin_in(plugstack, kMostNestedIncludes);
}

std::optional<std::string> hook_of_loaded_plugin(const std::string& hook_folder) {
  const Fd file(open((hook_folder + "/plugin.lock").c_str(), O_RDONLY | O_CLOEXEC));
  struct flock lock{};
  lock.l_type = F_WRLCK;
  if (!file || fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return {};
  std::array<char, PATH_MAX> hook{};
  if (read(file.get(), hook.data(), hook.size() - 1) < 0) return {};
  return hook.data();
}

std::vector<std::string> files_matching(const std::string& pattern) {
  glob_t found{};
  const Handle<glob_t, globfree> owner(&found);
  if (glob(pattern.c_str(), 0, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

}  // namespace fallow::node
