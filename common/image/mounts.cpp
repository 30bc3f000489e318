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
  std::vector<std::string> parts(1);
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool is_escaped = text.compare(at, 2, "\\:") == 0;
    text[at] == ':' ? void(parts.emplace_back())
                    : parts.back().push_back(text[is_escaped ? ++at : at]);
  }
  const bool read_only = parts.size() > 1 && parts.back() == "ro";
  if (read_only || (parts.size() > 1 && parts.back() == "rw")) parts.pop_back();
  // A target begins with a slash, so any other colon is part of a name, such as a time stamp.
  const auto target = std::find_if(parts.begin() + 1, parts.end(),
                                   [](const std::string& part) { return part.starts_with('/'); });
  const std::string source = join({parts.begin(), target}, ":");
  std::error_code ignored;
  const bool has_stray_colon =
      target - parts.begin() > 1 && !std::filesystem::exists(expand_home(source), ignored);
  if (source.empty() || has_stray_colon || text.find('\0') != std::string::npos)
    fail(ErrorCode::invalid_argument,
         "{} is no mount. Write PATH, or PATH:/TARGET, and then :ro if you like. \\: is a colon in "
         "a name",
         quote(text));
  return {plain_path(source),
          plain_path(target == parts.end() ? source : join({target, parts.end()}, ":")), read_only};
}

}  // namespace fallow::image
