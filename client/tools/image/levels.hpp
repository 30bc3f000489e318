#pragma once

#include <span>

#include "common/image/choice.hpp"

namespace fallow::pack {

/// A SIMD level.
struct Level {
  const char* name;
  const char* architecture;  ///< Empty is any.
  const char* needs;
  /// For every CPU that has the level.
  const char* portable_flags;
  /// For the CPU at hand, with nothing above the level.
  const char* native_flags;
};

/// Widest first.
std::span<const Level> levels();
/// That which a project's own word, such as AVX2_256, stands for; or null.
const Level* level_named(std::string_view word);

/// An option that stands for the level. Its flags are added later, since they depend on the kind.
image::Option option_for(const Level& level, std::string name,
                         std::vector<std::string> arguments = {});
const Level* level_of(const image::Option& option);
/// For a project that has no SIMD switch of its own.
image::Point usual_simd_point();

}  // namespace fallow::pack
