#include "client/lib/sandbox_plan.hpp"

#include <filesystem>

#include "common/base/locations.hpp"

namespace fallow::client {
namespace {

namespace fs = std::filesystem;

std::string plain_path(const std::string& path) {
  std::string normal = fs::absolute(expand_home(path)).lexically_normal();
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
  wire::Mount mount{plain_path(parts.front()), plain_path(parts.back()), read_only};
  for (const std::string kept : {"/", "/fallow", "/.fallow", "/proc", "/dev"}) {
    if (mount.target == kept)
      fail(ErrorCode::invalid_argument, "the sandbox needs {} itself. Mount {} elsewhere", kept,
           quote(mount.source));
  }
  return mount;
}

}  // namespace

SandboxPlan::SandboxPlan(const LeaseOptions& options, const CodeFile& code) {
  if (!options.sandbox.empty()) name = wire::check_sandbox(options.sandbox);
  if (!options.container.empty()) {
    if (code.image)
      fail(ErrorCode::invalid_argument,
           "a container is for a library. Build the image on a base instead");
    if (!name.empty() && name != "apptainer")
      fail(ErrorCode::invalid_argument,
           "only the sandbox apptainer runs a container. Leave the sandbox out");
    name = "apptainer";
    container = plain_path(options.container);
  }
  std::ranges::transform(options.mounts, std::back_inserter(mounts), parse_mount);
  if (name == "process" && !mounts.empty())
    fail(ErrorCode::invalid_argument,
         "a plain process sees the node's files as they are. Leave out the mounts, or choose "
         "another sandbox");
  // Or a folder would hide what was mounted below it.
  std::ranges::sort(mounts, {}, &wire::Mount::target);

  if (code.image)
    points = image::pinned(code.image->points(),
                           image::parse_variant(options.variant, code.image->points()));
  if (!code.image && !options.variant.empty())
    fail(ErrorCode::invalid_argument, "only an image has variants, and {} is a library",
         quote(code.name));
  image::Needs needs;
  std::ranges::transform(options.needs, std::back_inserter(needs), image::check_need);
  if (!name.empty()) needs.push_back("sandbox." + name);
  if (name.empty() && (code.image || !mounts.empty())) needs.emplace_back("sandbox");
  if (!needs.empty()) points.push_back({"", {{"", needs}}});
}

}  // namespace fallow::client
