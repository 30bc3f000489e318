#include "common/image/mounts.hpp"

#include <filesystem>

#include "common/base/locations.hpp"

namespace fallow::image {

std::string plain_path(const std::string& path) {
  std::string normal = std::filesystem::absolute(expand_home(path)).lexically_normal();
  if (normal.size() > 1 && normal.ends_with('/')) normal.pop_back();
  return normal;
}

wire::Mount parse_mount(const std::string& text) {
  std::vector<std::string> parts = split(text, ':');
  const bool read_only = parts.size() > 1 && parts.back() == "ro";
  if (read_only || (parts.size() > 1 && parts.back() == "rw")) parts.pop_back();
  if (parts.size() > 2 || parts.front().empty() ||
      (parts.size() == 2 && !parts.back().starts_with('/')) || text.find('\0') != std::string::npos)
    fail(ErrorCode::invalid_argument,
         "{} is no mount. Write PATH, or PATH:/TARGET, and then :ro if you like", quote(text));
  return {plain_path(parts.front()), plain_path(parts.back()), read_only};
}

}  // namespace fallow::image
