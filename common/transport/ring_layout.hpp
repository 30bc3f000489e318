#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "common/base/fail.hpp"
#include "common/wire/frame.hpp"

namespace fallow::transport {

/// The shape of a channel's memory. Each direction has `slots` slots for calls and one larger one,
/// the window, for what the two ends say during a call.
struct RingLayout {
  unsigned slots;
  std::size_t slot_bytes;
  std::size_t window_bytes;

  [[nodiscard]] constexpr unsigned window() const { return slots; }
  [[nodiscard]] constexpr unsigned after(unsigned slot) const { return (slot + 1) & (slots - 1); }
  [[nodiscard]] constexpr std::size_t offset(unsigned slot) const { return slot * slot_bytes; }
  [[nodiscard]] constexpr std::size_t frame_bytes(unsigned slot) const {
    return slot == window() ? window_bytes : slot_bytes;
  }
  [[nodiscard]] constexpr std::size_t body_bytes() const { return slot_bytes - wire::kHeadBytes; }
  [[nodiscard]] constexpr std::size_t chunk_bytes() const {
    return window_bytes - wire::kHeadBytes;
  }
  [[nodiscard]] constexpr std::size_t side_bytes() const { return offset(slots) + window_bytes; }
  [[nodiscard]] constexpr std::size_t total_bytes() const { return 2 * side_bytes(); }
};

/// A position in kRingLayouts. The two ends use the higher of their levels.
using Level = std::uint8_t;

inline constexpr unsigned kMostSlots = 16;

/// From roomy to what fits one page, for processes that may lock little memory.
inline constexpr std::array kRingLayouts{RingLayout{kMostSlots, 4096 + wire::kHeadBytes, 65536},
                                         RingLayout{8, 1024, 24576}, RingLayout{4, 512, 10240},
                                         RingLayout{2, 256, 1472}};
inline constexpr Level kTightest = kRingLayouts.size() - 1;

inline const RingLayout& ring_layout_at(Level level) {
  if (level > kTightest) fail(ErrorCode::protocol, "the peer asked for an unknown channel size");
  return kRingLayouts[level];
}

}  // namespace fallow::transport
