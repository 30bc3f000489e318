#include "common/wasm/file_table.hpp"

#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::wasm {
namespace {

/// The worker needs descriptors of its own.
constexpr std::size_t kMostFiles = 1000;

/// Empty if there is none.
std::filesystem::path real_source(const wire::Mount& folder) {
  std::error_code ignored;
  return std::filesystem::canonical(folder.source, ignored);
}

}  // namespace

FileTable::FileTable(std::vector<wire::Mount> mounts, const std::string& prefix) {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    first_files_.push_back({duplicate(stream), stream == STDIN_FILENO, false});
  std::ranges::sort(mounts, {}, real_source);
  for (const wire::Mount& folder : mounts) {
    grant(folder.source, folder.target, folder.read_only);
    folders_.mark(first_files_.back().fd.get(), folder.read_only);
  }
  // The deepest first, since that is the one that holds.
  for (const wire::Mount& folder : mounts | std::views::reverse)
    grant_relative_names(folder, prefix);
}

void FileTable::grant(const std::string& path, const std::string& name, bool is_read_only) {
  Fd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder)
    fail(ErrorCode::bad_code, "the mount {} cannot be had: {}. A module is granted whole folders",
         quote(path), errno_text());
  first_files_.push_back({std::move(folder), is_read_only, true, name});
}

/// A module's C library puts `prefix` before a relative path, and looks for the granted name that
/// this starts with. So a folder also gets the names that it has from our directory.
void FileTable::grant_relative_names(const wire::Mount& folder, const std::string& prefix) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path here = fs::current_path(ignored);
  const fs::path root = real_source(folder);
  std::vector<fs::path> places{root};
  const fs::path down = here.lexically_relative(root);
  for (const fs::path& step :
       down.empty() || down == "." || *down.begin() == ".." ? fs::path() : down)
    places.push_back(places.back() / step);
  for (const fs::path& place : places) {
    const std::string relative = place.lexically_relative(here);
    std::string name = prefix == "/" ? relative : prefix + relative;
    if (relative == "." && prefix.size() > 1) name = prefix.substr(0, prefix.size() - 1);
    // To that library "/a" and "a" are one name.
    const bool is_taken = std::ranges::any_of(first_files_, [&](const File& file) {
      return file.granted_as == name || file.granted_as == "/" + name ||
             (name == "." && file.granted_as == "/");
    });
    if (relative.empty() || is_taken || access(place.c_str(), R_OK) != 0) continue;
    grant(place, name, folder.read_only);
    File& granted = first_files_.back();
    granted.is_read_only = folders_.is_read_only(granted.fd.get(), folder.read_only);
  }
}

void FileTable::reset() {
  files_.clear();
  for (const File& first : first_files_)
    files_.push_back(
        {duplicate(first.fd.get()), first.is_read_only, first.leads_on, first.granted_as});
}

FileTable::File& FileTable::file(Number number) {
  if (number >= files_.size() || !files_[number].fd) throw Errno{EBADF};
  return files_[number];
}

int FileTable::writable(Number number) {
  if (file(number).is_read_only) throw Errno{EROFS};
  return file(number).fd.get();
}

Number FileTable::next_number() const {
  const auto number = static_cast<Number>(
      std::ranges::find_if(files_, [](const File& open) { return !open.fd; }) - files_.begin());
  if (number >= kMostFiles) throw Errno{EMFILE};
  return number;
}

void FileTable::put(Number number, File file) {
  if (number == files_.size()) files_.emplace_back();
  files_[number] = std::move(file);
}

}  // namespace fallow::wasm
