#pragma once

#include "common/transport/peering.hpp"

namespace fallow::memory {

/// A way to one part of a memory lease. It throws LinkBroken once the part is out of reach.
/// Thread-safe. The caller has checked the bounds.
class SegmentAccessor : NonMovable {
 public:
  /// `check` runs in every wait, and may end it by throwing. Blocks of `arena`, if there is one,
  /// are registered once.
  static std::unique_ptr<SegmentAccessor> over(transport::PeerConnection contact, std::size_t size,
                                               const transport::Arena* arena,
                                               std::function<void()> check);
  virtual ~SegmentAccessor() = default;

  virtual void read(std::size_t offset, ByteSpan into) = 0;
  virtual void write(std::size_t offset, ByteView from) = 0;
  /// Over a network, of a server that has a Selector. Returns the segment's size, or 0.
  virtual std::size_t select(std::uint64_t /*number*/) { return 0; }
};

}  // namespace fallow::memory
