#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "common/image/choice.hpp"

namespace fallow::pack {

/// A user's folder, with its fallow.toml. docs/images.md describes each key.
struct Project {
  struct Prebuilt {
    std::string name;
    std::filesystem::path file;
    std::optional<image::Needs> needs{};
  };

  std::filesystem::path folder;
  std::vector<std::filesystem::path> files{};  ///< Relative, as are the next two.
  std::optional<std::filesystem::path> cmake_folder{};
  std::vector<std::filesystem::path> sources{};  ///< Without CMake: what is compiled.
  std::set<std::string> functions{};
  /// The first has no name, and has what holds for every variant.
  image::Points points{};
  /// The points that fallow.toml speaks of.
  std::set<std::string> listed{};
  std::string target{};
  std::string base{};
  std::set<std::filesystem::path> data{};  ///< Relative.
  std::vector<Prebuilt> prebuilt{};

  /// For a CMake project this runs CMake, in a folder of its own.
  static Project read(const std::filesystem::path& folder);

  [[nodiscard]] bool has_sources() const { return cmake_folder || !sources.empty(); }
  [[nodiscard]] bool has_cxx() const;
};

}  // namespace fallow::pack
