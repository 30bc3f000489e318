#pragma once

#include "common/transport/peering.hpp"
#include "common/wire/group_message.hpp"

namespace fallow::group {

/// One end of a link between two ranks. Frames arrive in order. Its methods throw once the link has
/// broken.
class PeerChannel : NonMovable {
 public:
  /// Memory that the other end may fetch, until this is destroyed.
  struct Offered {
    wire::Reference where;
    std::unique_ptr<transport::Region> region;
  };

  virtual ~PeerChannel() = default;

  [[nodiscard]] std::size_t body_bytes() const { return sizes_.body; }
  [[nodiscard]] std::size_t eager_bytes() const { return std::max(sizes_.body, sizes_.eager); }
  /// A chunk that is larger than a body is sent from where it is, and is fetched.
  [[nodiscard]] std::size_t chunk_bytes() const { return std::max(sizes_.body, sizes_.chunk); }
  [[nodiscard]] bool shares_memory() const { return shares_memory_; }

  /// Null while the other end has no room.
  virtual wire::MessageHeader* compose() = 0;
  virtual void put_body(wire::MessageHeader& header, ByteView bytes) {
    std::memcpy(reinterpret_cast<std::byte*>(&header) + wire::kHeadBytes, bytes.data(),
                bytes.size());
  }
  virtual void send(std::size_t body_bytes) = 0;
  /// Whether the last frame goes on only while `compose` is called.
  [[nodiscard]] virtual bool is_sending() const { return false; }
  /// It grows while such a frame gets on.
  [[nodiscard]] virtual std::uint64_t bytes_moved() const { return 0; }
  /// Returns once what was sent needs nothing more from this end.
  virtual void flush() {}

  virtual const wire::MessageHeader* poll() = 0;
  virtual const std::byte* body_of(const wire::MessageHeader& header) {
    return reinterpret_cast<const std::byte*>(&header) + wire::kHeadBytes;
  }
  virtual void consume() = 0;

  /// Nothing if the bytes are better sent in chunks, or cannot be registered.
  virtual std::optional<Offered> offer(ByteView bytes) = 0;
  /// Returns false if it cannot. There can be one fetch at a time.
  virtual bool begin_fetch(ByteSpan into, wire::Reference from) = 0;
  /// Gets on with the fetch, and returns how many bytes have yet to come.
  virtual std::size_t fetch() = 0;

  /// Returns a descriptor that news makes readable, kRingsTheBell, or kCannotRing. Poll once more
  /// before waiting.
  virtual int arm() = 0;
  virtual void disarm() {}
  /// For a peer channel that cannot ring.
  virtual void sleep(Duration /*most*/) {}
  /// Once this returns, the other end cannot touch our memory.
  virtual void fence() {}

  static constexpr int kCannotRing = -1;
  static constexpr int kRingsTheBell = -2;

 protected:
  struct Sizes {
    std::size_t body = 0;
    std::size_t eager = 0;  ///< A message up to this size does not wait for its receive.
    std::size_t chunk = 0;
  };

  PeerChannel(Sizes sizes, bool shares_memory) : sizes_(sizes), shares_memory_(shares_memory) {}

 private:
  Sizes sizes_;
  bool shares_memory_;
};

/// The memory of a peer channel within a machine. The end that listens makes it.
Fd make_peer_channel_memory();
std::unique_ptr<PeerChannel> shared_peer_channel(const Fd& memory, bool has_listened,
                                                 EventFd peers_bell, const PacketSocket& socket);
/// `check` ends a wait for the device by throwing: a send to an end that has closed may never fail.
std::unique_ptr<PeerChannel> network_peer_channel(
    std::unique_ptr<transport::tcp::Connection> connection, std::function<void()> check);
std::unique_ptr<PeerChannel> network_peer_channel(std::unique_ptr<transport::RdmaLink> link,
                                                  std::function<void()> check);

}  // namespace fallow::group
