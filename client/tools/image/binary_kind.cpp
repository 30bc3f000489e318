#include "client/tools/image/kinds.hpp"
#include "client/tools/image/prebuilt.hpp"
#include "client/tools/image/variants.hpp"
#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/image/cuda.hpp"
#include "common/image/elf.hpp"
#include "common/image/libraries.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;

void add_variant(Stage& stage, const image::Variant& variant, const fs::path& library,
                 const std::map<std::string, std::string>& needed) {
  const fs::path folder = stage.folder() / "variants" / image::folder_of(variant);
  copy_contents(library, folder / "function.so");
  for (const auto& [name, path] : needed) (void)stage.carry(name, path, folder);
}

void pack_prebuilt(const Project& project, Stage& stage,
                   const std::vector<Project::Prebuilt>& libraries) {
  image::Point point{"variant"};
  for (const Project::Prebuilt& library : libraries) {
    stage.record(library.file);
    point.options.push_back({library.name, needs_of(library)});
    Command ldd{{"ldd", fs::absolute(library.file)}};
    const std::string path = value_of(ldd.environment, "LD_LIBRARY_PATH");
    set_variable(ldd.environment,
                 "LD_LIBRARY_PATH=" + fs::absolute(library.file).parent_path().string() +
                     (path.empty() ? "" : ":" + path));
    const bool is_native = stage.architecture == image::own_architecture();
    add_variant(
        stage, {{point.name, library.name}}, library.file,
        is_native ? image::parse_ldd(output_of(ldd, 1min)) : std::map<std::string, std::string>());
  }
  std::ranges::sort(point.options, {}, [](const image::Option& option) {
    return std::pair(rank_of(option), option.name);
  });
  stage.description.points = {project.points.front(), point};
}

/// A variant needs what its options say, and whatever else its project has had the compiler use.
void add_found_needs(image::Points& points, const image::Variant& variant,
                     const fs::path& library) {
  const image::Needs gpu = gpu_needs_of(library);
  for (image::Point& point : gpu.empty() ? std::span<image::Point>() : points) {
    for (image::Option& option : point.options) {
      if (!point.name.empty() && variant.at(point.name) == option.name &&
          std::erase(option.needs, "cuda") > 0)
        option.needs.push_back(gpu.front());
    }
  }
  const auto options = image::options_of(points, variant);
  const bool has_gpu_option = std::ranges::any_of(options, [](const image::Option& option) {
    return std::ranges::any_of(option.needs, image::is_cuda_need);
  });
  if (!gpu.empty() && !has_gpu_option) points.front().options.front().needs.push_back(gpu.front());
}

/// They would give every variant this machine's instructions, whatever it is tagged with.
void refuse_native_flags(const fs::path& work, std::vector<std::string> texts) {
  std::error_code ignored;
  for (const auto& entry : fs::recursive_directory_iterator(work / "build", ignored)) {
    if (entry.path().filename() == "flags.make") texts.push_back(read_file(entry.path()));
  }
  for (const char* flag : {"-march=native", "-mcpu=native", "-xHost"}) {
    if (std::ranges::none_of(
            texts, [&](const std::string& text) { return text.find(flag) != std::string::npos; }))
      continue;
    fail(ErrorCode::bad_config,
         "the project is built with {}, so it would crash on older nodes. Take that out, or use "
         "--kind ir or source",
         flag);
  }
}

void pack_built(const Project& project, Stage& stage) {
  stage.add_sources(project);
  image::Points points = with_flags(points_to_build_here(project), Tuning::portable);
  bool has_warned = false;
  for (const image::Variant& variant : all_variants(points)) {
    const Stage::Built built = stage.build(image::to_text(variant), arguments_for(points, variant));
    refuse_native_flags(built.work, arguments_for(points, variant));
    const fs::path library = built.output / "function.so";
    stage.record(library);
    add_needs_of_flags(points, variant, built.work);
    has_warned = has_warned || warn_if_it_may_need_more(library, image::to_text(variant),
                                                        needs_for(points, variant));
    std::map<std::string, std::string> needed;
    for (const auto& entry : fs::directory_iterator(built.output)) {
      if (entry.path() != library) needed[entry.path().filename()] = entry.path();
    }
    add_variant(stage, variant, library, needed);
    add_found_needs(points, variant, library);
  }
  stage.remove_sources();
  stage.description.points = std::move(points);
}

}  // namespace

void pack_binary(const Project& project, Stage& stage) {
  const std::vector<Project::Prebuilt> libraries = find_prebuilt(project);
  libraries.empty() ? pack_built(project, stage) : pack_prebuilt(project, stage, libraries);
  stage.carry_glibc();
}

}  // namespace fallow::pack
