#pragma once

#include <string>
#include <vector>

namespace fallow::pack {

struct CMakeCall {
  std::string name;                      ///< In lower case.
  std::vector<std::string> arguments{};  ///< Without their quotes. No variable is expanded.
};

/// The commands of a CMake file, as far as they can be made out.
std::vector<CMakeCall> parse_cmake(std::string_view text);

}  // namespace fallow::pack
