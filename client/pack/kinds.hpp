#pragma once

#include "client/pack/stage.hpp"

/// Each fills the stage, and its description, for one kind of image.
namespace fallow::pack {

void pack_binary(const Project& project, Stage& stage);
void pack_source(const Project& project, Stage& stage);
void pack_ir(const Project& project, Stage& stage);

}  // namespace fallow::pack
