#pragma once

#include "common/transport/peering.hpp"

namespace fallow::memory {

/// A store's end of a network link, whose other end is a SegmentAccessor. It serves on a thread of
/// its own. Once it is destroyed, the other end cannot touch the segment.
class SegmentServer : NonMovable {
 public:
  static std::unique_ptr<SegmentServer> over(transport::PeerConnection contact, ByteSpan segment);
  virtual ~SegmentServer() = default;
};

}  // namespace fallow::memory
