#pragma once

#include <deque>
#include <functional>

#include "common/transport/signaling.hpp"
#include "common/worker/group/peer_channel.hpp"

namespace fallow::group {

/// What a receive must agree with, or a send says of itself.
struct Envelope {
  int peer = 0;
  /// A user's is 0 or more, or for a receive FALLOW_ANY. See `collective_tag`.
  int tag = 0;
  wire::CollectiveSignature collective{};
};

/// A rank's collectives are numbered, and no user's receive takes their messages.
constexpr int collective_tag(std::uint32_t number) {
  return -1024 - static_cast<int>(number % (1U << 30));
}

/// A send or a receive. Once it is done, its envelope and size are those of the message.
struct Request {
  Envelope envelope;
  std::byte* data = nullptr;
  std::size_t size = 0;
  bool is_send = false;
  bool is_done = false;
  bool is_in_use = false;
  std::uint32_t index = 0;
  std::uint32_t generation = 0;  ///< Tells its uses apart.
  std::size_t moved = 0;
  wire::Claim claim;
  std::unique_ptr<transport::Region> region;
  Request* next = nullptr;  ///< Of the posted receives, or of the free requests.
};

/// Carries one rank's messages. It gets on only while it is called, and after it has thrown it must
/// be destroyed. Not thread-safe.
class MessageEngine : NonMovable {
 public:
  struct Setting {
    wire::GroupPosition position;
    transport::SignalingChannel* signaling = nullptr;  ///< A group of one needs none.
    /// Takes signaling messages, which may lead to `add_peer_channel` or `abort`.
    std::function<void()> hear{};
    Duration hot_for{};
  };

  explicit MessageEngine(Setting setting);
  ~MessageEngine();

  [[nodiscard]] int rank() const { return setting_.position.rank; }
  [[nodiscard]] int size() const { return setting_.position.size; }

  Request& send(ByteView bytes, const Envelope& envelope);
  /// The same as a send and its wait, which for a small message needs no request.
  void send_and_wait(ByteView bytes, const Envelope& envelope);
  Request& receive(ByteSpan room, const Envelope& envelope);
  /// Null unless it is in use.
  Request* find(std::uint32_t index, std::uint32_t generation);
  void release(Request& request);
  /// Throws if an operation on these bytes would race with a request that is open.
  void check_apart(ByteView bytes, bool is_read) const {
    if (in_use_ > 0) check_requests(bytes, is_read);
  }
  [[nodiscard]] std::size_t requests_in_use() const { return in_use_; }

  void wait(Request& request);
  bool test(Request& request);
  /// Throws if the group has failed.
  void look() {
    if (setting_.signaling != nullptr && setting_.signaling->has_pending()) [[unlikely]]
      setting_.hear();
    if (aborted_) [[unlikely]]
      throw Error(*aborted_);
  }
  /// One turn of a peer channel's wait for its device. Throws if the group has failed.
  void wait_for_device();
  void flush();

  void add_peer_channel(int rank, std::unique_ptr<PeerChannel> peer_channel);
  void abort(const Error& why) {
    if (!aborted_) aborted_ = why;
  }

  /// The messages that this rank has sent, less those that it has received.
  [[nodiscard]] std::int64_t messages_owed() const { return messages_owed_; }
  /// Of a message that has come, and that no receive has taken.
  [[nodiscard]] std::optional<Envelope> find_unclaimed() const;

 private:
  /// A message that came before its receive.
  struct Arrival {
    wire::MessageHeader header;
    std::vector<std::byte> body;
  };
  /// A frame, or a run of chunks, that waits for a peer channel or for room in it.
  struct PendingSend {
    wire::MessageHeader::Kind kind;
    Request* request;  ///< Null for an answer to a notice.
    wire::Claim claim{};
  };
  struct Peer {
    int rank = 0;
    std::unique_ptr<PeerChannel> peer_channel{};
    bool is_requested = false;
    unsigned awaited = 0;  ///< The requests that depend on it.
    std::deque<PendingSend> pending_sends{};
    std::uint64_t bytes_moved = 0;  ///< When they were last looked at.
    std::deque<Arrival> arrivals{};
    std::deque<Request*> fetches{};  ///< The first is under way.
    Request* filling = nullptr;      ///< It has taken a message of which `more` is to come.
    Request* receiving = nullptr;  ///< Its chunk is larger than a body, and no frame overtakes it.
  };

  void check_requests(ByteView bytes, bool is_read) const;
  Peer& peer_at(int rank);
  Request& open(ByteSpan bytes, const Envelope& envelope, bool is_send);
  void complete(Request& request);
  Request& request_of(const Peer& peer, std::uint32_t index, bool is_send);

  void await_room(const Envelope& envelope);
  void send_to_self(Request& request);
  void queue_send(Peer& peer, PendingSend pending);
  bool send_pending(Peer& peer);
  bool try_send(PeerChannel& peer_channel, wire::MessageHeader& header, PendingSend& pending);
  bool send_piece(PeerChannel& peer_channel, wire::MessageHeader& header, PendingSend& pending);
  void send_whole(PeerChannel& peer_channel, wire::MessageHeader& header, ByteView bytes,
                  const Envelope& envelope);
  void post_frame(PeerChannel& peer_channel, std::size_t body_bytes);

  bool claim_arrival(Peer& peer, Request& request);
  bool hear_from(Peer& peer);
  void on_message(Peer& peer, const wire::MessageHeader& header, ByteView body);
  void on_more(Peer& peer, ByteView body);
  void fill(Peer& peer, Request& request, ByteView body);
  void on_chunk(Peer& peer, const wire::MessageHeader& frame, const wire::MessageHeader& header);
  bool receive_chunk(Peer& peer);
  void check_fit(const Peer& peer, const wire::MessageHeader& header, const Request& request) const;
  void deliver(Peer& peer, const wire::MessageHeader& header, ByteView body, Request& request);
  void begin_fetches(Peer& peer);
  bool run_fetches(Peer& peer);

  /// Returns whether anything moved.
  bool turn(bool of_every_peer_channel);
  void wait_with_backoff(Request& request);
  void sleep(const Request& request, Duration most);
  void say_stuck(const Request& request);
  [[nodiscard]] static std::string describe_wait(const Request& request);

  Setting setting_;
  std::optional<Error> aborted_;
  std::vector<std::unique_ptr<Peer>> peers_;  ///< By rank. Null until it is needed.
  /// A peer channel that waits hears the news, so this may grow during any use of one.
  std::vector<Peer*> linked_;
  std::deque<Request> requests_;  ///< Their regions go before the peer channels do.
  Request* free_ = nullptr;
  std::size_t in_use_ = 0;
  Request* posted_ = nullptr;
  Request** posted_end_ = &posted_;
  unsigned wildcards_ = 0;  ///< The posted receives from any rank.
  std::size_t next_source_ = 0;
  std::size_t unclaimed_ = 0;
  bool has_network_ = false;
  std::int64_t messages_owed_ = 0;
  std::int64_t frames_owed_ = 0;
  std::uint64_t moves_ = 0;
  std::uint64_t stalled_at_ = 0;  ///< The move at which a peer channel last waited.
  Time tell_of_stall_;
  std::vector<pollfd> fds_;
};

}  // namespace fallow::group
