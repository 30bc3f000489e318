#pragma once

#include <filesystem>
#include <set>
#include <vector>

/// The files of a user's folder.
namespace fallow::pack {

/// Relative, and in order; without hidden files, build folders and images. Links are followed.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder);
/// Likewise for `path` in `folder`, which may be a file, and with nothing left out.
std::vector<std::filesystem::path> all_files_at(const std::filesystem::path& folder,
                                                const std::filesystem::path& path);

bool is_c_source(const std::filesystem::path& file);
bool is_cxx_source(const std::filesystem::path& file);

/// What can be told of C or C++ without compiling it.
struct SourceFacts {
  std::set<std::string> functions{};
  bool has_main = false;
  bool uses_openmp = false;
  bool needs_openmp = false;

  static SourceFacts of(std::string_view text);
};

}  // namespace fallow::pack
