#include "client/code/code_file.hpp"
#include "client/tools/image/kinds.hpp"
#include "client/tools/image/script.hpp"
#include "client/tools/mpicc/compiler.hpp"
#include "common/base/text.hpp"
#include "common/node/features.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;

/// A module is the same everywhere, so of each point it has an option that needs nothing of a node.
std::vector<std::string> plainest_arguments(const Project& project) {
  std::vector<std::string> arguments;
  for (const image::Point& point : project.points) {
    const auto plain = std::ranges::find_if(point.options, [&](const image::Option& option) {
      return point.name.empty() ||
             (option.needs.empty() && (point.name != "openmp" || option.name == "off"));
    });
    if (plain != point.options.end())
      std::ranges::copy(plain->arguments, std::back_inserter(arguments));
    if (plain == point.options.end() && point.name == "openmp")
      fail(ErrorCode::bad_code,
           "it needs OpenMP, and a module has one thread. Put its omp_ calls under #ifdef _OPENMP");
  }
  return arguments;
}

/// The project's own build runs, with compilers that make a module where it asks for a library.
fs::path build_module(const Project& project, const Stage& stage) {
  if (const std::string lacking = mpicc::what_is_lacking(project.has_cxx()); !lacking.empty())
    fail(ErrorCode::bad_config, "{}", lacking);
  stage.add_sources(project);
  std::vector<std::string> arguments = plainest_arguments(project);
  // So that CMake runs nothing that it has built.
  arguments.insert(arguments.end(),
                   {"cmake:-DCMAKE_SYSTEM_NAME=Linux", "cmake:-DCMAKE_SYSTEM_PROCESSOR=wasm32"});
  const Stage::Built built = stage.build(
      "the module", arguments,
      choice_of_compilers(sibling_program("fallow-mpicc"), sibling_program("fallow-mpicxx")));
  stage.remove_sources();
  return built.output / "function.so";
}

}  // namespace

std::optional<fs::path> find_module(const Project& project) {
  std::vector<fs::path> found;
  std::ranges::copy_if(project.files, std::back_inserter(found),
                       [](const fs::path& file) { return file.extension() == ".wasm"; });
  if (project.has_sources() || found.empty()) return {};
  if (found.size() > 1)
    fail(ErrorCode::invalid_argument,
         "{} has {} modules, and an image holds one. Give each a folder",
         quote(project.folder.string()), found.size());
  return project.folder / found.front();
}

void pack_wasm(const Project& project, Stage& stage) {
  if (stage.base())
    fail(ErrorCode::invalid_argument, "a Wasm image stands on no base. Leave that out");
  const auto ready = find_module(project);
  const std::string module = read_file(ready ? *ready : build_module(project, stage));
  try {
    stage.description.functions = client::ImageCode::of_module(module).description().functions;
  } catch (const Error& error) {
    fail(error.code(), "cannot use the module of {}: {}", quote(project.folder.string()),
         error.what());
  }
  write_file(stage.folder() / wire::kModuleName, module);
  image::Needs needs = image::needs_of_modules();
  std::ranges::remove_copy_if(project.points.front().options.front().needs,
                              std::back_inserter(needs), node::is_software);
  stage.description.points = {{"", {{"", needs}}}};
  stage.architecture = "wasm";
}

}  // namespace fallow::pack
