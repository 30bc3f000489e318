#pragma once

#include "common/transport/peering.hpp"

namespace fallow::memory {

/// A store's end of a network link, whose other end is a SegmentAccessor. It serves on a thread of
/// its own. Once it is destroyed, the other end cannot touch the segment.
class SegmentServer : NonMovable {
 public:
  /// Gives the segment that has this number, which the other end may only read; or nothing.
  using Selector = std::function<Mapping(std::uint64_t)>;

  static std::unique_ptr<SegmentServer> over(transport::PeerConnection contact, ByteSpan segment,
                                             Selector selector = {});
  virtual ~SegmentServer() = default;
};

}  // namespace fallow::memory
