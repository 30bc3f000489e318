#pragma once

#include "client/tools/image/project.hpp"

/// What a library that somebody else has built needs of a node.
namespace fallow::pack {

/// Those that fallow.toml lists; or else the folder's libraries of functions, tagged by their
/// names.
std::vector<Project::Prebuilt> find_prebuilt(const Project& project);

/// Its tags if it has any, and else what its instructions show.
image::Needs needs_of(const Project::Prebuilt& library);
/// A library may choose among its instructions as it runs, so what it is said to need stands.
/// Returns whether it warned.
bool warn_if_it_may_need_more(const std::filesystem::path& library, const std::string& name,
                              const image::Needs& needs);
/// What its kernels need of a GPU, if it has any.
image::Needs gpu_needs_of(const std::filesystem::path& library);

/// Those that need most, and so should be fastest, have the least.
std::tuple<bool, std::size_t, std::ptrdiff_t> rank_of(const image::Option& option);

}  // namespace fallow::pack
