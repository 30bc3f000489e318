#pragma once

#include "client/tools/image/switches.hpp"
#include "common/image/choice.hpp"

namespace fallow::pack {

/// The specialisation points among a project's switches, each with its options best first.
image::Points points_among(const Switches& switches);

}  // namespace fallow::pack
