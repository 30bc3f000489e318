#pragma once

#include <filesystem>

#include "common/base/handle.hpp"
#include "common/base/units.hpp"

/// Files and trees of them. Links are never followed.
namespace fallow {

std::string read_file(const std::filesystem::path& path, Bytes limit = kGiB);
/// Makes the folders above it too.
void write_file(const std::filesystem::path& path, std::string_view contents);
/// Copies what `from` leads to, makes the folders above `to`, and replaces what is there.
void copy_contents(const std::filesystem::path& from, const std::filesystem::path& to);

/// What it takes on disk.
Bytes size_of_tree(const std::filesystem::path& folder);
/// Removes what it can, read-only folders included.
void remove_tree(const std::filesystem::path& path) noexcept;

/// A new folder, by default in TMPDIR, which goes with this.
class TemporaryFolder : NonMovable {
 public:
  TemporaryFolder();
  explicit TemporaryFolder(const std::filesystem::path& parent);
  ~TemporaryFolder() { remove_tree(path_); }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace fallow
