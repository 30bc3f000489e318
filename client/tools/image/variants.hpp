#pragma once

#include "client/tools/image/project.hpp"

/// Turns a project's points into those of an image.
namespace fallow::pack {

enum class Tuning { portable, native };

/// Gives each SIMD level its compiler flags.
image::Points with_flags(image::Points points, Tuning tuning);

/// Those for which this machine is to build: the SIMD levels of its architecture, OpenMP, and what
/// fallow.toml lists. What they need of compilers and libraries is then no longer the node's
/// affair.
image::Points points_to_build_here(const Project& project);

/// Every combination. Throws if there are too many.
std::vector<image::Variant> all_variants(const image::Points& points);
/// Adds to a variant's needs what the project's own flags made the build in `work` use.
void add_needs_of_flags(image::Points& points, const image::Variant& variant,
                        const std::filesystem::path& work);
image::Needs needs_for(const image::Points& points, const image::Variant& variant);
std::vector<std::string> arguments_for(const image::Points& points, const image::Variant& variant);

}  // namespace fallow::pack
