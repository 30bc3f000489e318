#include "executor/sandbox/scratch.hpp"

#include <fcntl.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/wire/control.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

/// Only folders are unlocked: a file may be a hard link to one that the user keeps.
constexpr const char* kWipe = R"(exec 2>/dev/null; chmod u+rwx "$0"
    find "$0" -xdev -type d ! -perm -700 -execdir chmod u+rwx {} \;
    rm -rf --one-file-system "$0")";

/// Root needs no rights, and must change none on a user's path.
constexpr const char* kRemove = R"(exec rm -rf --one-file-system "$0" 2>/dev/null)";

/// As its owner, so that no link inside can lead to harm; and with the system's tools, which cope
/// with any depth.
[[noreturn]] void empty_as_owner(const fs::path& folder, const struct stat& status) {
  if (setgroups(0, nullptr) == 0 && setresgid(status.st_gid, status.st_gid, status.st_gid) == 0 &&
      setresuid(status.st_uid, status.st_uid, status.st_uid) == 0 && chdir("/") == 0) {
    const std::vector<std::string> command{"/bin/sh", "-c", status.st_uid == 0 ? kRemove : kWipe,
                                           folder};
    execve("/bin/sh", c_array(command).data(), c_array({"PATH=/usr/bin:/bin"}).data());
  }
  _exit(1);
}

}  // namespace

void ScratchFolders::wipe(const fs::path& folder) {
  // Only a lease's is root's own, and no user can have put anything at its top.
  if (struct stat status{}; lstat(folder.c_str(), &status) == 0 && status.st_uid == 0) {
    for (const char* name : {wire::PrivateFolders::kSharedMemory, wire::PrivateFolders::kIpc})
      umount2((folder / name).c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
  }
  // More than once, since a process that was just killed may have had a last write in it.
  for (int attempt = 0; attempt < 3 && rmdir(folder.c_str()) != 0 && errno != ENOENT; ++attempt) {
    struct stat status{};
    if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return;
    const pid_t child = fork();
    if (child == 0) empty_as_owner(folder, status);
    if (child > 0) waitpid(child, nullptr, 0);
  }
  rmdir(folder.c_str());
}

ScratchFolders::ScratchFolders(const fs::path& base)
    : base_(fs::absolute(base)), run_("worker-" + random_hex(4)) {
  const mode_t old_mask = umask(022);
  make_folder_for(base_ / "any");
  umask(old_mask);
  lock_.reset(open(base_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  const auto refuse = [this](const std::string& why) {
    fail(ErrorCode::bad_config, "scratch folder {}: {}", quote(base_.string()), why);
  };
  if (!lock_ || fstat(lock_.get(), &status) != 0)
    refuse(errno_text() + ". Set `scratch` to a local folder");
  // Whoever could rename it, or a folder above it, could send root's mkdir and rmdir elsewhere.
  for (fs::path folder = fs::canonical(base_); folder.has_relative_path();
       folder = folder.parent_path()) {
    const bool is_sticky = stat(folder.c_str(), &status) == 0 && (status.st_mode & S_ISVTX) != 0;
    if (status.st_uid != 0 || ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0 && !is_sticky)) {
      refuse(fmt::format("others than root can change {}. Choose a folder that is root's",
                         quote(folder.string())));
    }
  }
  base_ = fs::canonical(base_);
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) refuse("another executor is using it");
  fchmod(lock_.get(), 0711);
}

std::string ScratchFolders::path_for(std::uint64_t id) const {
  return exist() ? (base_ / fmt::format("{}-{}", run_, id)).string() : "";
}

void ScratchFolders::wipe_runs(bool ours) const {
  if (!exist()) return;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(base_, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("worker-") && name.starts_with(run_) == ours) wipe(entry.path());
  }
}

}  // namespace fallow::executor
