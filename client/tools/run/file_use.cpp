#include "client/tools/run/file_use.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;
using Type = FileState::Type;

std::uint64_t hash_of(std::string_view bytes) { return std::hash<std::string_view>()(bytes) | 1U; }

std::int64_t nanoseconds(const statx_timestamp& time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000U +
                                   time.tv_nsec);
}

}  // namespace

FileState state_of(const std::string& path) {
  struct statx status{};
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &status) != 0)
    return {};
  if (S_ISDIR(status.stx_mode)) return {Type::folder};
  if (std::error_code ignored; S_ISLNK(status.stx_mode))
    return {.type = Type::link, .contents = hash_of(fs::read_symlink(path, ignored).native())};
  if (!S_ISREG(status.stx_mode)) return {Type::other};
  return {Type::file,
          status.stx_size,
          nanoseconds(status.stx_mtime),
          nanoseconds(status.stx_ctime),
          0,
          (status.stx_mode & S_IXUSR) != 0};
}

FileState with_contents(const std::string& path, FileState state) {
  if (state.type != Type::file) return state;
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::string bytes;
  const auto add = [&](std::uint64_t offset, std::uint64_t count) {
    const std::size_t start = bytes.size();
    bytes.resize(start + count);
    const ssize_t got = pread(file.get(), bytes.data() + start, count, static_cast<off_t>(offset));
    bytes.resize(start + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
  };
  if (struct stat status{}; state.size > FileState::kMostHashed) {
    fstat(file.get(), &status);
    bytes = fmt::format("{} {} ", status.st_ino, state.modified);
    add(0, FileState::kMostCompared);
    add(state.size - FileState::kMostCompared, FileState::kMostCompared);
  } else {
    add(0, state.size);
  }
  state.contents = hash_of(bytes);
  return state;
}

bool is_same(const FileState& was, const std::string& path, const FileState& now) {
  if (was.type != Type::file || now.type != Type::file) return was == now;
  if (was.size != now.size || was.is_executable != now.is_executable) return false;
  if (was.contents == 0) return was.modified == now.modified;
  return (was.size > FileState::kMostCompared && was.modified == now.modified &&
          was.changed == now.changed) ||
         was.contents == with_contents(path, now).contents;
}

bool is_systems(std::string_view path) {
  return std::ranges::any_of(std::array{"/etc", "/lib", "/lib64", "/usr/lib", "/usr/lib64",
                                        "/usr/share/locale", "/var/cache", "/var/lib/sss"},
                             [&](const char* folder) { return is_within(path, folder); });
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().filename());
  std::ranges::sort(names);
  return names;
}

std::uint64_t identity_of_folder(const std::string& path) {
  for (fs::path folder = path; folder.has_relative_path();) {
    folder = folder.parent_path();
    struct statx status{};
    if (statx(AT_FDCWD, folder.c_str(), 0, STATX_INO | STATX_BTIME, &status) != 0) continue;
    // Device numbers differ between machines, and every tmpfs starts at the same inode.
    const bool has_birth = (status.stx_mask & STATX_BTIME) != 0;
    return hash_of(
        fmt::format("{} {}", status.stx_ino, has_birth ? nanoseconds(status.stx_btime) : 0));
  }
  return 0;
}

std::vector<std::string> possible_names(const std::vector<std::string>& command) {
  std::vector<std::string> names = command;
  for (std::string word : command) {
    std::ranges::replace_if(
        word,
        [](char byte) {
          return std::string_view("\t\n<>|;&=@,'\"()").find(byte) != std::string::npos;
        },
        ' ');
    if (word.find(' ') != std::string::npos) append(names, split(word, ' '));
  }
  std::erase(names, "");
  return names;
}

}  // namespace fallow::cli
