#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <vector>

/// What a CMake project lets its users set.
namespace fallow::pack {

struct Switch {
  bool is_boolean = false;
  std::vector<std::string> values{};
  /// How sure it is to be the project's own: 0 if CMake had it, and else the depth of its file.
  unsigned doubt = 0;
};

struct Switches {
  std::map<std::string, Switch> by_name;
  std::set<std::string> packages;  ///< Those that it looks for.

  /// Reads what the files declare. That finds what a configuration does not get to, because it
  /// fails or another switch is off.
  void add_declared(const std::filesystem::path& project);
  /// That finds what macros and loops declare.
  void add_cached(std::string_view cmake_cache);
};

}  // namespace fallow::pack
