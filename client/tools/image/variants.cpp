#include "client/tools/image/variants.hpp"

#include "client/code/image_layout.hpp"
#include "client/tools/image/levels.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/node/features.hpp"

namespace fallow::pack {
namespace {

constexpr std::size_t kMostVariants = 64;

/// From the compiler's name for it.
std::string feature_named(const std::string& macro) {
  std::string name = lower(macro);
  for (const std::string ending :
       {"vnni", "vbmi2", "bf16", "fp16", "bitalg", "vpopcntdq", "vp2intersect", "4vnniw"}) {
    if (name == "avx512" + ending || name == "avx" + ending)
      name.insert(name.size() - ending.size(), "_");
  }
  if (name.ends_with("_math") || name == "sse" || name == "sse2") return "";
  return name == "bmi" ? "bmi1" : name;
}

}  // namespace

image::Points with_flags(image::Points points, Tuning tuning) {
  for (image::Point& point : points) {
    for (image::Option& option : point.options) {
      const Level* level = level_of(option);
      if (level == nullptr) continue;
      std::erase_if(option.arguments,
                    [](const std::string& word) { return word.starts_with("level:"); });
      const std::string flags =
          tuning == Tuning::native ? level->native_flags : level->portable_flags;
      // First, so that the user's own win.
      if (!flags.empty()) option.arguments.insert(option.arguments.begin(), "flag:" + flags);
    }
  }
  return points;
}

image::Points points_to_build_here(const Project& project) {
  image::Points points;
  for (image::Point point : project.points) {
    const bool is_listed = project.listed.contains(point.name);
    std::erase_if(point.options, [&](const image::Option& option) {
      const Level* level = level_of(option);
      if (level == nullptr || *level->architecture == '\0') return false;
      // Compilers have dropped the levels that have no flags.
      return level->architecture != image::own_architecture() ||
             (*level->native_flags == '\0' && !is_listed);
    });
    if (!is_listed && !point.name.empty() && point.name != "simd" && point.name != "openmp") {
      // A library stays as the project has it. But most nodes would lack a GPU, or our MPI.
      if (point.name != "gpu" && point.name != "mpi") continue;
      std::erase_if(point.options,
                    [](const image::Option& option) { return !option.needs.empty(); });
    }
    for (image::Option& option : point.options) std::erase_if(option.needs, node::is_software);
    if (!point.options.empty()) points.push_back(std::move(point));
  }
  return points;
}

std::vector<image::Variant> all_variants(const image::Points& points) {
  std::vector<image::Variant> variants{{}};
  for (const image::Point& point : points) {
    if (point.name.empty()) continue;
    for (image::Variant& variant : std::exchange(variants, {})) {
      for (const image::Option& option : point.options) {
        variant[point.name] = option.name;
        variants.push_back(variant);
      }
    }
    if (variants.size() > kMostVariants)
      fail(ErrorCode::limit_exceeded,
           "the project has more than {} variants. List fewer options in fallow.toml, or use "
           "--kind source",
           kMostVariants);
  }
  return variants;
}

void add_needs_of_flags(image::Points& points, const image::Variant& variant,
                        const std::filesystem::path& work) {
  const image::Needs had = image::without_levels(needs_for(points, variant));
  image::Option* option = &points.front().options.front();
  if (const auto simd = std::ranges::find(points, "simd", &image::Point::name);
      simd != points.end())
    option = &*std::ranges::find(simd->options, variant.at("simd"), &image::Option::name);
  for (const std::string& macro : split(read_file(work / "instruction-sets"), '\n')) {
    const std::string feature = feature_named(macro);
    if (!feature.empty() && std::ranges::count(had, feature) == 0) option->needs.push_back(feature);
  }
}

image::Needs needs_for(const image::Points& points, const image::Variant& variant) {
  image::Needs needs;
  for (const image::Option& option : image::options_of(points, variant))
    std::ranges::copy(option.needs, std::back_inserter(needs));
  return needs;
}

std::vector<std::string> arguments_for(const image::Points& points, const image::Variant& variant) {
  std::vector<std::string> arguments;
  for (const image::Option& option : image::options_of(points, variant))
    std::ranges::copy(option.arguments, std::back_inserter(arguments));
  return arguments;
}

}  // namespace fallow::pack
