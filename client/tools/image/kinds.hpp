#pragma once

#include "client/tools/image/stage.hpp"

/// Each fills the stage, and its description, for one kind of image.
namespace fallow::pack {

void pack_binary(const Project& project, Stage& stage);
void pack_source(const Project& project, Stage& stage);
void pack_ir(const Project& project, Stage& stage);
void pack_wasm(const Project& project, Stage& stage);

/// The Wasm module that a folder with no sources has, if it has one.
std::optional<std::filesystem::path> find_module(const Project& project);

}  // namespace fallow::pack
