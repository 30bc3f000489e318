#pragma once

#include <condition_variable>

#include "client/object/object_store.hpp"
#include "common/memory/segment_accessor.hpp"
#include "common/wire/signaling.hpp"

namespace fallow::client {

/// Reads other peers' objects, over a link to each that it asks the client for. Thread-safe.
class ObjectReader : NonMovable {
 public:
  using Send = std::function<void(const wire::WorkerSignal&)>;
  using MakeRoom = std::function<ByteSpan(std::size_t)>;

  explicit ObjectReader(Send send) : send_(std::move(send)) {}

  /// Gives the object's file if the holder is on this machine. Otherwise it copies the object into
  /// the room that it asks for, and gives none.
  Fd read(PeerId peer, ObjectId id, const MakeRoom& make_room);
  /// Has its own copy in `store`, which outlasts the holder's and counts against its own memory.
  void copy(PeerId holder, ObjectId id, ObjectStore& store);

  // What the client says.

  void on(const wire::Dial& order);
  void on(const wire::PeerLost& loss);
  /// The holder has dialled us.
  void on_link(PeerId holder, transport::PeerConnection contact);

 private:
  struct Holder {
    // Under `mutex_`.
    std::optional<wire::Dial> dial;
    std::optional<transport::PeerConnection> contact;
    std::optional<Error> loss;

    std::mutex use;  ///< For the rest.
    std::optional<PacketSocket> local;
    std::unique_ptr<memory::SegmentAccessor> remote;
  };

  std::shared_ptr<Holder> find(PeerId peer, bool adds);
  void check(const Holder& holder);
  void open(PeerId peer, Holder& holder);
  transport::PeerConnection connect(PeerId peer, Holder& holder);
  Fd transfer(Holder& holder, ObjectId id, const MakeRoom& make_room);

  Send send_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::map<PeerId, std::shared_ptr<Holder>> holders_;
};

/// Makes the link that the client has arranged. `check` may end the wait by throwing.
transport::PeerConnection dial_for_objects(const wire::Dial& order,
                                           const std::function<void()>& check);

}  // namespace fallow::client
