#include "executor/worker/sandboxed_launch.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "common/base/fail.hpp"
#include "common/base/mapping.hpp"
#include "common/base/text.hpp"
#include "common/image/elf.hpp"
#include "common/image/libraries.hpp"
#include "common/image/needs.hpp"
#include "executor/cache/sandbox_paths.hpp"
#include "executor/sandbox/container.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<std::string>;

constexpr const char* kInsideWord = "--inside";

bool is_there(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

/// Empty if there is no such library for this machine.
std::vector<unsigned> newest_version(const std::string& path, std::string_view prefix) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::vector<unsigned> newest;
  try {
    if (!file) return newest;
    const Mapping mapping =
        Mapping::shared(file.get(), 0, file_size(file.get()), Mapping::Access::read);
    const std::string_view bytes(reinterpret_cast<const char*>(mapping.data()), mapping.size());
    if (!image::is_for_this_machine(bytes)) return newest;
    for (const std::string& name : image::defined_versions(bytes)) {
      if (name.starts_with(prefix))
        newest = std::max(newest, image::version_in(name.substr(prefix.size())));
    }
    return newest;
  } catch (const Error&) {
    return {};
  }
}

/// Of equals, the first.
std::string folder_with_newest(const Folders& folders, const char* name, std::string_view prefix) {
  std::pair<std::vector<unsigned>, std::string> best{{}, folders.front()};
  for (const std::string& folder : folders) {
    if (auto version = newest_version(folder + "/" + name, prefix); version > best.first)
      best = {std::move(version), folder};
  }
  return best.second;
}

/// Empty if the folder has none whose name starts so.
std::string file_in(const std::string& folder, std::string_view prefix) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) return entry.path().filename();
  }
  return "";
}

std::string loader_in(const std::string& glibc) {
  const std::string name = file_in(glibc, "ld-linux");
  return name.empty() ? file_in(glibc, "ld64.so") : name;
}

/// Where the code's own libraries may be, best first.
Folders folders_of(const SandboxedLaunch& inside, const std::string& images_path) {
  Folders folders = split(images_path, ':');
  if (!inside.image.empty())
    folders.insert(folders.begin(), {inside.code, inside.image + "/lib", inside.image + "/cxx",
                                     inside.image + "/glibc"});
  std::ranges::copy(image::usual_library_folders(), std::back_inserter(folders));
  std::erase(folders, "");
  return folders;
}

std::string path_with(const SandboxedLaunch& inside, const std::string& glibc,
                      const std::string& cxx, const Folders& folders) {
  // The folder of the one may have an older copy of the other.
  const bool is_glibc_alone = glibc.ends_with(kKitGlibc);
  Folders path{inside.kit + kKitStack};
  // And those that are the system's must not hide the code's own choices.
  for (const std::string& folder :
       glibc.starts_with(inside.kit) && cxx.starts_with(inside.kit) ? Folders() : folders) {
    if (std::ranges::count(image::usual_library_folders(), folder) > 0) break;
    if (!is_there(folder + "/libc.so.6") && !is_there(folder + "/libstdc++.so.6"))
      path.push_back(folder);
  }
  path.insert(path.end(), {is_glibc_alone ? glibc : cxx, is_glibc_alone ? cxx : glibc});
  std::ranges::copy(folders, std::back_inserter(path));
  path.push_back(inside.kit + kKitRest);
  return join(path, ":");
}

std::vector<std::string> command_for(const SandboxedLaunch& inside, const std::string& loader,
                                     const std::string& path) {
  return {loader,
          "--library-path",
          path,
          inside.kit + "/fallow-worker",
          kInsideWord,
          inside.kit,
          inside.image,
          inside.code,
          std::to_string(inside.uid),
          std::to_string(inside.gid),
          std::to_string(inside.parent),
          path};
}

void refuse_musl() {
  const auto has_glibc = [](const std::string& folder) { return is_there(folder + "/libc.so.6"); };
  if (file_in("/lib", "ld-musl-").empty() ||
      std::ranges::any_of(image::usual_library_folders(), has_glibc))
    return;
  fail(ErrorCode::bad_code,
       "its C library is musl, as Alpine's is, and a worker needs glibc. Use a base such as Debian "
       "or Rocky");
}

}  // namespace

std::optional<SandboxedLaunch> SandboxedLaunch::from_arguments(
    const std::vector<std::string>& arguments) {
  if (arguments.size() != 8 || arguments[0] != kInsideWord) return {};
  return SandboxedLaunch{arguments[1],
                         arguments[2],
                         arguments[3],
                         to_number<unsigned>(arguments[4]).value_or(0),
                         to_number<unsigned>(arguments[5]).value_or(0),
                         to_number<int>(arguments[6]).value_or(0),
                         arguments[7]};
}

std::vector<std::string> SandboxedLaunch::first_command(const std::string& kit_outside,
                                                        const std::string& images_path) const {
  return command_for(
      *this, kit + kKitGlibc + "/" + loader_in(kit_outside + kKitGlibc),
      path_with(*this, kit + kKitGlibc, kit + kKitCxx, folders_of(*this, images_path)));
}

void SandboxedLaunch::await_parent() const {
  while (parent != 0 && getppid() != parent && kill(parent, 0) == 0)
    std::this_thread::sleep_for(200us);
}

void SandboxedLaunch::settle() const {
  refuse_musl();
  // A .sif sets its own only now.
  const Folders folders = folders_of(*this, environment_variable("LD_LIBRARY_PATH").value_or(""));
  const auto newest = [&](const char* part, const char* name, std::string_view prefix) {
    Folders candidates = folders;
    candidates.insert(candidates.begin(), kit + part);
    return folder_with_newest(candidates, name, prefix);
  };
  const std::string glibc = newest(kKitGlibc, "libc.so.6", "GLIBC_");
  const std::string path =
      path_with(*this, glibc, newest(kKitCxx, "libstdc++.so.6", "GLIBCXX_"), folders);
  if (path == library_path && geteuid() == uid) return;

  const std::string loader = loader_in(kit + kKitGlibc);
  for (const std::string& part : {loader, std::string("libm.so.6")}) {
    if (is_there(fs::path(glibc) / part)) continue;
    fail(ErrorCode::bad_code,
         "its C library, in {}, is newer than the node's and so must be used, but {} is not beside "
         "it. Add the whole of glibc to the image",
         quote(glibc), part);
  }
  if (geteuid() != uid) unshare_as(uid, gid);
  const std::vector<std::string> command = command_for(*this, glibc + "/" + loader, path);
  execv(command.front().c_str(), c_array(command).data());
  fail_errno("start the worker with the C library in " + quote(glibc));
}

}  // namespace fallow::executor
