#pragma once

#include <deque>
#include <set>

#include "client/object/object_reader.hpp"
#include "client/object/object_server.hpp"
#include "common/base/semaphore.hpp"
#include "common/transport/peer_connector.hpp"
#include "common/worker/peer_services.hpp"

namespace fallow::client {

/// A worker's objects, and its links to other peers'. It hears the client on a thread of its own,
/// which never ends, so it must not be destroyed.
class ObjectService : NonMovable {
 public:
  ObjectService(worker::PeerServices::Diversion diversion, Bytes budget);

  ObjectStore& store() { return store_; }
  void pull(PeerId holder, ObjectId id) { reader_.copy(holder, id, store_); }
  /// `holder` is nothing for the worker itself.
  Mapping open(std::optional<PeerId> holder, ObjectId id);
  /// The file of its node's copy, which it may have to make; or none.
  Fd open_shared(const wire::WantObject& want, Bytes size);

 private:
  void run();
  void on(const wire::ClientSignal& signal);

  ObjectStore store_;
  std::atomic<std::uint32_t> signals_{0};
  std::atomic<std::uint32_t>& others_signals_;
  PacketSocket to_others_;
  std::deque<std::string> unsent_;
  transport::SignalingChannel signaling_;
  transport::PeerConnector connector_{signaling_};
  std::set<std::uint64_t> links_;
  ObjectServer server_{store_};
  ObjectReader reader_;
  wire::ObjectAt place_;
  Semaphore has_place_;
};

}  // namespace fallow::client
