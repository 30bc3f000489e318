#include "common/wasm/folders.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ranges>

#include "common/base/text.hpp"

namespace fallow::wasm {
namespace {

constexpr int kMostLinks = 40;  // As Linux has it.

std::pair<dev_t, ino_t> identity_of(int folder) {
  struct stat status{};
  checked(fstat(folder, &status));
  return {status.st_dev, status.st_ino};
}

/// Puts a path's steps on top of `steps`, the first uppermost.
void push_steps(std::vector<std::string>& steps, std::string_view path) {
  if (path.empty()) throw Errno{ENOENT};
  if (path.size() >= PATH_MAX) throw Errno{ENAMETOOLONG};
  if (path.find('\0') != std::string_view::npos) throw Errno{EINVAL};
  if (path.starts_with('/')) throw Errno{EACCES};
  const std::vector<std::string> parts = split(path, '/');
  std::ranges::remove_copy(parts | std::views::reverse, std::back_inserter(steps), "");
}

/// 0 if there is no such entry.
mode_t type_of(int folder, const std::string& name) {
  struct stat status{};
  fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW);
  return status.st_mode & S_IFMT;
}

}  // namespace

void DirEntry::check_writable() const {
  if (is_read_only) throw Errno{EROFS};
}

std::string read_link(int folder, const std::string& name) {
  std::string target(PATH_MAX, '\0');
  target.resize(static_cast<std::size_t>(
      checked(readlinkat(folder, name.c_str(), target.data(), target.size()))));
  return target;
}

void Folders::mark(int folder, bool is_read_only) {
  marks_.emplace(identity_of(folder), is_read_only).first->second &= is_read_only;
}

bool Folders::is_read_only(int folder, bool otherwise) const {
  const auto mark = marks_.find(identity_of(folder));
  return mark == marks_.end() ? otherwise : mark->second;
}

void Folders::check_movable(const DirEntry& place) const {
  struct stat status{};
  if (fstatat(place.folder.get(), place.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      marks_.contains({status.st_dev, status.st_ino}))
    throw Errno{EBUSY};
}

DirEntry Folders::find(int start, bool is_start_read_only, std::string_view path,
                       bool follows_last_link) const {
  // ".." goes back along these, so a folder that is moved meanwhile leads nowhere new.
  std::vector<DirEntry> trail;
  trail.push_back({Fd(checked(fcntl(start, F_DUPFD_CLOEXEC, 0))), ".", is_start_read_only});
  std::vector<std::string> steps;
  push_steps(steps, path);
  const bool wants_folder = path.ends_with('/');
  for (int links = 0; !steps.empty();) {
    const std::string step = std::move(steps.back());
    steps.pop_back();
    if (step == ".." && trail.size() == 1) throw Errno{EACCES};
    if (step == "..") trail.pop_back();
    if (step == ".." || step == ".") continue;

    const int folder = trail.back().folder.get();
    const mode_t type = type_of(folder, step);
    if (type == S_IFLNK && (!steps.empty() || follows_last_link || wants_folder)) {
      if (++links > kMostLinks) throw Errno{ELOOP};
      push_steps(steps, read_link(folder, step));
    } else if (steps.empty()) {
      if (wants_folder && type != 0 && type != S_IFDIR) throw Errno{ENOTDIR};
      trail.back().name = step;
    } else {
      Fd next(checked(openat(folder, step.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)));
      const bool is_locked = is_read_only(next.get(), trail.back().is_read_only);
      trail.push_back({std::move(next), ".", is_locked});
    }
  }
  return std::move(trail.back());
}

}  // namespace fallow::wasm
