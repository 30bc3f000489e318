#pragma once

#include <fallow/function.h>

#include <array>
#include <cstdint>

namespace fallow::group {

/// Of FALLOW_DOUBLE, a FALLOW_RECORD or their like. 0 for what is no type.
constexpr std::size_t bytes_of_type(int type) {
  constexpr std::array<std::uint8_t, 11> kSizes{0, 1, 1, 2, 2, 4, 4, 8, 8, 4, 8};
  if (type > FALLOW_RECORD(0)) return static_cast<std::size_t>(type - FALLOW_RECORD(0));
  return type >= 0 && type <= FALLOW_DOUBLE ? kSizes[static_cast<std::size_t>(type)] : 0;
}

}  // namespace fallow::group
