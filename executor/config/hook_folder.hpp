#pragma once

#include <string>

namespace fallow::executor::hook {

/// Where the executor listens for fallow-hook.
inline constexpr const char* kDefaultFolder = "/run/fallow-executor";

inline std::string socket_path(const std::string& folder, const std::string& node) {
  return folder + "/" + node + ".socket";
}

}  // namespace fallow::executor::hook
