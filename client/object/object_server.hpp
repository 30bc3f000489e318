#pragma once

#include <thread>

#include "client/object/object_store.hpp"
#include "common/base/event_loop.hpp"
#include "common/memory/segment_server.hpp"

namespace fallow::client {

/// Lets the peers that the client has named read a store's objects, while its process is busy with
/// other things. One on the same machine is given an object's file. Thread-safe.
class ObjectServer : NonMovable {
 public:
  explicit ObjectServer(ObjectStore& store);
  ~ObjectServer();

  void add(std::uint64_t link_id, transport::PeerConnection contact);
  void remove(std::uint64_t link_id);

 private:
  struct Reader {
    PacketSocket socket{};
    Subscription watch{};
    std::unique_ptr<memory::SegmentServer> over_network{};
  };

  void start(std::uint64_t link_id, transport::PeerConnection contact);
  void answer(std::uint64_t link_id);

  ObjectStore& store_;
  EventLoop loop_;
  std::map<std::uint64_t, Reader> readers_;  ///< The loop's.
  std::thread thread_;
};

}  // namespace fallow::client
