#include "client/tools/cli/kept_code.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "client/tools/run/file_use.hpp"
#include "common/base/capture.hpp"
#include "common/base/filesystem.hpp"
#include "common/image/elf.hpp"
#include "common/image/libraries.hpp"

namespace fallow::cli {
namespace {

/// An installed one may load files that are beside it.
bool is_users_build(const std::filesystem::path& library) {
  struct stat facts{};
  if (stat(library.c_str(), &facts) != 0 || facts.st_uid != geteuid()) return false;
  std::error_code ignored;
  for (auto folder = library.parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    for (const char* sign : {"conda-meta", ".spack", "easybuild", "pyvenv.cfg"}) {
      if (std::filesystem::exists(folder / sign, ignored) &&
          folder != environment_variable("HOME").value_or(""))
        return false;
    }
  }
  return true;
}

}  // namespace

std::map<std::string, std::string> dependencies_of(const client::CodeFile& code) {
  const std::string& library = *code.bytes;
  const auto may_be_users = [](const std::string& name) {
    return image::family_of(name) == image::Family::other;
  };
  if (!library.starts_with("\177ELF") || !image::is_for_this_machine(library) ||
      std::ranges::none_of(image::needed_libraries(library), may_be_users))
    return {};
  std::map<std::string, std::string> found;
  const Command ldd{{"ldd", code.path}};
  std::error_code ignored;
  for (const auto& [name, path] : image::parse_ldd(output_of(ldd, 1min))) {
    const std::string file = std::filesystem::canonical(path, ignored);
    if (!file.empty() && !is_systems(file)) found[name] = file;
  }
  return found;
}

void keep_code(const LeaseOptions& lease, const std::string& folder) {
  const auto code = client::CodeFile::read(lease.code, lease.abi);
  client::copy_code(lease.code, folder);
  for (const auto& [name, path] : dependencies_of(code)) {
    if (name.find('/') == std::string::npos && is_users_build(path))
      copy_contents(path, std::filesystem::path(folder) / "libraries" / name);
  }
}

void use_kept_libraries(LeaseOptions& lease, const std::string& folder) {
  if (access((folder + "/libraries").c_str(), F_OK) != 0) return;
  const auto rest = environment_variable("LD_LIBRARY_PATH");
  lease.environment.push_back("LD_LIBRARY_PATH=" + folder + "/libraries" +
                              (rest ? ":" + *rest : ""));
}

}  // namespace fallow::cli
