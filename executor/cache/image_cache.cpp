#include "executor/cache/image_cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEntry = "entry-";
constexpr std::string_view kTemporary = "temporary-";
constexpr std::string_view kTurn = "turn-";

/// Nothing if the folder is absent, or if the lock is not to be had at once. It is on a file, since
/// a folder's descriptor would lead out of a sandbox; and NFS locks only what is open for writing.
Fd lock_folder(const fs::path& folder, int how) {
  const fs::path path = folder / "lock";
  Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
               S_IRUSR | S_IWUSR));
  struct stat locked{};
  struct stat named{};
  // It may have been removed before we had the lock.
  const bool is_ours = file && flock(file.get(), how) == 0 && fstat(file.get(), &locked) == 0 &&
                       lstat(path.c_str(), &named) == 0 && locked.st_ino == named.st_ino;
  return is_ours ? std::move(file) : Fd();
}

Fd make_and_lock(const fs::path& path, int how) {
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    fail_errno("write to the image cache at " + quote(path.parent_path().string()));
  errno = 0;
  Fd lock = lock_folder(path, how);
  // Anything but a lost race would only happen again.
  if (!lock && errno != 0 && errno != ENOENT && errno != EWOULDBLOCK)
    fail_errno("lock " + quote(path.string()) +
               " (images.cache must be on a file system that has flock)");
  return lock;
}

fs::path temporary_name(const fs::path& folder) {
  return folder / (std::string(kTemporary) + random_hex(8));
}

/// Returns false if somebody holds it.
bool remove_unless_held(const fs::path& path) {
  chmod((path / "lock").c_str(), S_IRUSR | S_IWUSR);  // Fallow 0.4 made it read-only.
  Fd lock = lock_folder(path, LOCK_EX | LOCK_NB);
  const fs::path doomed = temporary_name(path.parent_path());
  if (!lock || rename(path.c_str(), doomed.c_str()) != 0) return false;
  lock.reset();  // Whoever waits for it must make it anew.
  remove_tree(doomed);
  return true;
}

/// Each folder, after the time of its last change. Only adding or removing a file changes that.
std::string stamp_of(const fs::path& folder) {
  struct stat status{};
  lstat(folder.c_str(), &status);
  return fmt::format("{}.{} ", status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

void record_folders(const fs::path& entry) {
  std::string stamps = stamp_of(entry / "files") + "files" + '\0';
  for (const auto& each : fs::recursive_directory_iterator(
           entry / "files", fs::directory_options::skip_permission_denied)) {
    if (is_directory(each.symlink_status()))
      stamps += stamp_of(each.path()) + each.path().lexically_relative(entry).string() + '\0';
  }
  write_file(entry / "folders", stamps);
}

bool is_whole(const fs::path& entry) {
  try {
    std::vector<std::string> stamps = split(read_file(entry / "folders"), '\0');
    stamps.pop_back();
    return fs::exists(entry / "size") && std::ranges::all_of(stamps, [&](const std::string& stamp) {
             return stamp.starts_with(stamp_of(entry / stamp.substr(stamp.find(' ') + 1)));
           });
  } catch (const Error&) {
    return false;
  }
}

bool has_little_room(const fs::path& folder) {
  struct statvfs disk{};
  return statvfs(folder.c_str(), &disk) == 0 &&
         (disk.f_bavail * disk.f_frsize < 16 * kMiB || (disk.f_files > 0 && disk.f_favail < 16));
}

Bytes recorded_size(const fs::path& entry) {
  try {
    return to_number<Bytes>(read_file(entry / "size", kKiB)).value_or(0);
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace

ImageCache::ImageCache(fs::path folder) : folder_(std::move(folder)) {
  struct stat status{};
  if (lstat(folder_.c_str(), &status) != 0) make_folder_for(folder_);
  if ((mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      lstat(folder_.c_str(), &status) != 0)
    fail_errno("make the image cache " + quote(folder_.string()) + " (images.cache moves it)");
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    fail(ErrorCode::system,
         "the image cache {} is not a folder of yours alone. Remove it, or set images.cache",
         quote(folder_.string()));
}

fs::path ImageCache::files_of(const std::string& key) const {
  return folder_ / (std::string(kEntry) + key) / "files";
}

Fd ImageCache::hold(const std::string& key) const {
  Fd entry = lock_folder(files_of(key).parent_path(), LOCK_SH);
  if (!entry || !is_whole(files_of(key).parent_path())) return {};
  // For `trim`, of this cache and of all users'.
  utimensat(AT_FDCWD, files_of(key).parent_path().c_str(), nullptr, 0);
  utimensat(AT_FDCWD, folder_.c_str(), nullptr, 0);
  return entry;
}

std::pair<fs::path, Fd> ImageCache::make_temporary() const {
  for (;;) {
    fs::path path = temporary_name(folder_);
    if (Fd lock = make_and_lock(path, LOCK_SH)) return {std::move(path), std::move(lock)};
  }
}

Fd ImageCache::provide(const std::string& key, Bytes limit,
                       const std::function<void(const fs::path&)>& fill,
                       const std::function<void()>& on_waiting) const {
  if (Fd entry = hold(key)) return entry;
  if (has_little_room(folder_)) (void)trim(0);
  Fd turn;
  for (;;) {
    if (Fd entry = hold(key)) return entry;
    if (turn) break;
    turn = make_and_lock(folder_ / (std::string(kTurn) + key), LOCK_EX | LOCK_NB);
    if (turn) continue;
    on_waiting();
    std::this_thread::sleep_for(10ms);
  }
  // One that is damaged. `trim` removes it once nobody holds it.
  (void)rename(files_of(key).parent_path().c_str(), temporary_name(folder_).c_str());
  bool is_disk_full = false;
  try {
    return make_entry(key, limit, fill, is_disk_full);
  } catch (const std::runtime_error&) {
    if (!is_disk_full) throw;
  }
  (void)trim(0);
  return make_entry(key, limit, fill, is_disk_full);
}

Fd ImageCache::make_entry(const std::string& key, Bytes limit,
                          const std::function<void(const fs::path&)>& fill,
                          bool& is_disk_full) const {
  auto [draft, lock] = make_temporary();
  try {
    fs::create_directory(draft / "files");
    fill(draft / "files");
    const Bytes size = size_of_tree(draft);
    if (size > limit)
      fail(ErrorCode::limit_exceeded, "it takes {}, and the node's limit (images.max_size) is {}",
           format_bytes(size), format_bytes(limit));
    write_file(draft / "size", std::to_string(size));
    record_folders(draft);
    fs::rename(draft, files_of(key).parent_path());
  } catch (...) {
    is_disk_full = errno == EDQUOT || has_little_room(folder_);
    remove_tree(draft);
    throw;
  }
  return std::move(lock);
}

Bytes ImageCache::trim(Bytes budget) const {
  std::vector<std::tuple<fs::file_time_type, Bytes, fs::path>> entries;
  Bytes total = 0;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kEntry)) {
      const Bytes size = recorded_size(entry.path());
      total += size;
      entries.emplace_back(entry.last_write_time(ignored), size, entry.path());
    } else if (name.starts_with(kTemporary) || name.starts_with(kTurn)) {
      remove_unless_held(entry.path());
    }
  }
  std::ranges::sort(entries);
  for (const auto& [used, size, path] : entries) {
    if (total > budget && remove_unless_held(path)) total -= size;
  }
  return total;
}

}  // namespace fallow::executor
