#pragma once

#include <cstdint>

#include "common/base/units.hpp"

namespace fallow::node {

/// A worker that could give up its cores for another user's share. proto/fallow/v1/manager.proto
/// describes each member.
struct Yieldable {
  /// In the order in which they are taken.
  enum class Kind { idle, pausable, leaving, unpausable };

  std::uint64_t grant = 0;
  unsigned worker = 0;
  Kind kind = Kind::idle;
  Bytes kept_memory = 0;

  bool operator==(const Yieldable&) const = default;
};

}  // namespace fallow::node
