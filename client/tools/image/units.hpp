#pragma once

#include <filesystem>
#include <set>
#include <vector>

#include "client/tools/image/project.hpp"

namespace fallow::pack {

/// A translation unit of a build that has run.
struct Unit {
  std::filesystem::path source;
  bool is_cxx = false;
  /// As a shell reads them, in the build's folder.
  std::string flags{};
  /// It is from a static library of the project's, and is linked only if it is needed.
  bool is_archived = false;
};

struct Units {
  std::vector<Unit> units{};
  std::set<std::string> own_libraries{};  ///< How the names of the shared ones start.
  std::vector<std::filesystem::path> foreign_archives{};

  /// Those that went into the library that the source script has built in `work`, with `arguments`.
  static Units of(const Project& project, const std::filesystem::path& work,
                  const std::vector<std::string>& arguments);
};

}  // namespace fallow::pack
