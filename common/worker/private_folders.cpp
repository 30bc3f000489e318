#include "common/worker/private_folders.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "common/base/fd.hpp"
#include "common/base/mapping.hpp"

namespace fallow::worker {
namespace {

namespace fs = std::filesystem;

struct Folder {
  const char* path;
  const char* name;  ///< In the lease's home.
};
constexpr std::array kFolders{Folder{"/tmp", "tmp"}, Folder{"/var/tmp", "var-tmp"},
                              Folder{"/dev/shm", wire::PrivateFolders::kSharedMemory}};
/// Each is a mount, which takes a while.
constexpr std::size_t kMostShown = 256;

void bind_mount(const std::string& source, const fs::path& target) {
  check_system(mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
               "mount " + quote(target.string()));
}

void make_point(const fs::path& path, mode_t kind) {
  check_system(S_ISDIR(kind) ? mkdir(path.c_str(), 0) : mknod(path.c_str(), S_IFREG, 0),
               "make " + quote(path.string()));
}

bool is_named(const wire::PrivateFolders& folders, const std::string& path) {
  return std::ranges::any_of(folders.named, [&](const std::string& named) {
    return named == path || named.starts_with(path + "/");
  });
}

/// Root's own points, in a sticky folder, so that the user cannot put links in their place.
void make_points(const wire::PrivateFolders& folders, UserId user, const Folder& folder) {
  struct Entry {
    std::pair<bool, time_t> rank;
    fs::path path;
    mode_t mode;
  };
  std::vector<Entry> entries;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder.path, ignored)) {
    struct stat status{};
    if (lstat(entry.path().c_str(), &status) != 0) continue;
    const bool is_roots = status.st_uid == 0 && (status.st_mode & S_IWOTH) == 0;
    if (const bool named = is_named(folders, entry.path());
        named || is_roots || status.st_uid == user)
      entries.push_back({{named, status.st_mtime}, entry.path(), status.st_mode});
  }
  std::ranges::sort(entries, std::greater(), &Entry::rank);
  entries.resize(std::min(entries.size(), kMostShown));
  for (const Entry& entry : entries) {
    const fs::path point = fs::path(folders.home) / folder.name / entry.path.filename();
    S_ISLNK(entry.mode) ? fs::copy_symlink(entry.path, point, ignored)
                        : make_point(point, entry.mode);
  }
}

void make_home(const wire::PrivateFolders& folders, UserId user) {
  const fs::path home = folders.home;
  for (const Folder& folder : kFolders) {
    const fs::path own = home / folder.name;
    // A worker that was killed as it did this may have left some of it.
    umount2(own.c_str(), MNT_DETACH);
    fs::remove_all(own);
    make_point(own, S_IFDIR);
    if (folder.name == std::string_view(wire::PrivateFolders::kSharedMemory)) {
      check_system(mount("fallow", own.c_str(), "tmpfs", MS_NOSUID | MS_NODEV,
                         fmt::format("size={}", folders.shared_memory).c_str()),
                   "mount the lease's /dev/shm");
    }
    check_system(chmod(own.c_str(), S_ISVTX | ACCESSPERMS), "open up " + quote(own.string()));
    make_points(folders, user, folder);
  }
  check_system(unshare(CLONE_NEWIPC), "make an IPC namespace");
  std::ofstream("/proc/sys/kernel/shmall") << folders.shared_memory / page_size();
  const fs::path name_space = home / wire::PrivateFolders::kIpc;
  mknod(name_space.c_str(), S_IFREG, 0);
  bind_mount("/proc/self/ns/ipc", name_space);
}

/// An entry is opened only as a path, and never through a link.
void show_through(const Folder& folder, const fs::path& own) {
  for (const auto& point : fs::directory_iterator(own)) {
    struct stat status{};
    if (lstat(point.path().c_str(), &status) != 0 || status.st_uid != 0 ||
        (status.st_mode & ACCESSPERMS) != 0)
      continue;
    const Fd entry(
        open((folder.path / point.path().filename()).c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    struct stat real{};
    if (!entry || fstat(entry.get(), &real) != 0 || S_ISLNK(real.st_mode)) continue;
    // It may go meanwhile, and its point then stays closed to the user.
    mount(path_of(entry.get()).c_str(), point.path().c_str(), nullptr, MS_BIND | MS_REC, nullptr);
  }
}

}  // namespace

void enter_private_folders(const wire::PrivateFolders& folders, UserId user) {
  const fs::path home = folders.home;
  mkdir(home.c_str(), S_IRWXU);
  const Fd lock(check_system(open(home.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                             "open the lease's folder"));
  check_system(flock(lock.get(), LOCK_EX), "lock the lease's folder");
  const Fd name_space(open((home / wire::PrivateFolders::kIpc).c_str(), O_RDONLY | O_CLOEXEC));
  if (!name_space || setns(name_space.get(), CLONE_NEWIPC) != 0) make_home(folders, user);
  flock(lock.get(), LOCK_UN);

  check_system(unshare(CLONE_NEWNS), "make a mount namespace");
  // What the node mounts later, as its automounter does, still arrives.
  check_system(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr),
               "keep mounts to ourselves");
  std::vector<std::pair<Fd, const char*>> ready;
  for (const Folder& folder : kFolders) {
    // Results are written to the working directory, and must stay.
    if (folders.directory == folder.path || !fs::exists(folder.path)) continue;
    show_through(folder, home / folder.name);
    ready.emplace_back(open((home / folder.name).c_str(), O_PATH | O_CLOEXEC), folder.path);
  }
  // Only now, since the home may be below one of them.
  for (const auto& [own, path] : ready) bind_mount(path_of(own.get()), path);
}

}  // namespace fallow::worker
