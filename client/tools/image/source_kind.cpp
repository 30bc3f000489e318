#include "client/tools/image/kinds.hpp"
#include "client/tools/image/variants.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/node/features.hpp"

namespace fallow::pack {
namespace {

/// What the base lacks cannot be built, and what it has is not the node's affair.
void leave_software_to(const image::Features& base, image::Points& points) {
  for (image::Point& point : points) {
    std::string lacking;
    std::erase_if(point.options, [&](const image::Option& option) {
      return std::ranges::any_of(option.needs, [&](const std::string& need) {
        return node::is_software(need) && !base.contains(lacking = need);
      });
    });
    if (point.options.empty())
      fail(ErrorCode::bad_code,
           "the base has a compiler, so the build runs in it, but it lacks {}. Add that to it",
           lacking);
    for (image::Option& option : point.options) std::erase_if(option.needs, node::is_software);
  }
}

}  // namespace

void pack_source(const Project& project, Stage& stage) {
  stage.add_sources(project);
  image::Description& description = stage.description;
  if (project.functions.empty())
    fail(ErrorCode::bad_code,
         "{} has no FALLOW_FUNCTION. Define one; or if a macro does, list `functions` in "
         "fallow.toml",
         quote(project.folder.string()));
  description.functions = {project.functions.begin(), project.functions.end()};
  description.points = with_flags(project.points, Tuning::native);
  image::Needs& needs = description.points.front().options.front().needs;
  needs.insert(needs.end(), {"bwrap", "cc"});
  if (project.has_cxx()) needs.emplace_back("c++");
  if (project.cmake_folder) needs.insert(needs.end(), {"cmake", "make"});

  const image::Features base =
      node::software_among([&](const std::string& name) { return stage.base_has(name); });
  description.builds_in_base = base.contains("cc");
  if (description.builds_in_base) leave_software_to(base, description.points);
  for (const char* tool : {"sh", "cp", "cat", "xargs", "ldd", "grep", "sed"}) {
    if (description.builds_in_base && !stage.base_has(tool))
      fail(ErrorCode::bad_code,
           "the base has a compiler, so the build runs in it, but it lacks {}. Add that to it",
           tool);
  }
  if (stage.architecture.empty()) stage.architecture = image::own_architecture();
}

}  // namespace fallow::pack
