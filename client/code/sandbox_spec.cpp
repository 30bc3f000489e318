#include "client/code/sandbox_spec.hpp"

#include <filesystem>

#include "common/image/mounts.hpp"

namespace fallow::client {
namespace {

wire::Mount read_mount(const std::string& text) {
  wire::Mount mount = image::parse_mount(text);
  for (const std::string kept : {"/", "/fallow", "/.fallow", "/proc", "/dev"}) {
    if (mount.target == kept)
      fail(ErrorCode::invalid_argument, "the sandbox needs {} itself. Mount {} elsewhere", kept,
           quote(mount.source));
  }
  return mount;
}

}  // namespace

SandboxSpec::SandboxSpec(const LeaseOptions& options, const CodeFile& code) {
  if (!options.sandbox.empty()) name = wire::check_sandbox(options.sandbox);
  if (!options.container.empty()) {
    if (code.image)
      fail(ErrorCode::invalid_argument,
           "a container is for a library. Build the image on a base instead");
    if (!name.empty() && name != "apptainer")
      fail(ErrorCode::invalid_argument,
           "only the sandbox apptainer runs a container. Leave the sandbox out");
    name = "apptainer";
    container = image::plain_path(options.container);
  }
  std::ranges::transform(options.mounts, std::back_inserter(mounts), read_mount);
  // A module keeps to its mounts with no sandbox around it.
  is_module = code.image && code.image->description().is_wasm();
  if (name == "process" && !mounts.empty() && !is_module)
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
  if (name.empty() && !is_module && (code.image || !mounts.empty())) needs.emplace_back("sandbox");
  if (!needs.empty()) points.push_back({"", {{"", needs}}});
}

std::string SandboxSpec::inside(const std::string& directory) const {
  namespace fs = std::filesystem;
  std::optional<fs::path> found;
  for (const wire::Mount& mount : mounts) {
    std::error_code ignored;
    const fs::path rest =
        fs::path(directory).lexically_relative(fs::canonical(mount.source, ignored));
    if (rest.empty() || *rest.begin() == "..") continue;
    const fs::path place = rest == "." ? fs::path(mount.target) : mount.target / rest;
    if (!found || place == directory) found = place;
  }
  return found && !is_module ? found->string() : directory;
}

}  // namespace fallow::client
