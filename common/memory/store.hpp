#pragma once

#include "common/memory/memory_segment.hpp"
#include "common/memory/segment_server.hpp"
#include "common/transport/peer_connector.hpp"

namespace fallow::memory {

/// What a worker of a memory lease does: it holds one part, and lets in those that the client
/// names. It sleeps, except to answer over TCP, or to turn a provider that needs that.
class Store : NonMovable {
 public:
  Store(std::size_t size, Bytes headroom);

  /// Serves on a thread of its own. When the executor hangs up, it frees the memory and ends the
  /// process.
  void open(transport::SignalingEndpoint endpoint);

 private:
  [[noreturn]] void run();
  void on(const wire::Await& order);
  void close(std::uint64_t link_id);

  MemorySegment segment_;
  Bytes headroom_;
  /// Nothing is written to it. Its end tells those who map the segment that we have died.
  Pipe lifeline_ = make_pipe();
  transport::PeerConnector::Context context_;
  std::optional<transport::SignalingChannel> signaling_;
  std::optional<transport::PeerConnector> connector_;
  std::map<std::uint64_t, std::unique_ptr<SegmentServer>> servers_;  ///< By link id.
};

}  // namespace fallow::memory
