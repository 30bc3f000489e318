// A peer channel over TCP, which has its own order and flow control, and so needs no slots.
#include <bit>

#include "common/worker/group/peer_channel.hpp"

namespace fallow::group {
namespace {

using transport::tcp::Connection;

static_assert(offsetof(wire::MessageHeader, size) == offsetof(wire::Head, size));

class TcpPeerChannel final : public PeerChannel {
 public:
  explicit TcpPeerChannel(std::unique_ptr<Connection> connection)
      : PeerChannel({.body = Connection::kLargestBody, .chunk = SIZE_MAX}, false),
        connection_(std::move(connection)) {}

  wire::MessageHeader* compose() override {
    connection_->push();
    return connection_->is_sending() ? nullptr : &outgoing_;
  }
  void put_body(wire::MessageHeader& /*header*/, ByteView bytes) override { body_ = bytes.data(); }

  void send(std::size_t body_bytes) override {
    const auto head = std::bit_cast<wire::Head>(outgoing_);
    if (body_bytes <= Connection::kLargestBody)
      return connection_->send(0, head, {body_, body_bytes});
    connection_->queue(0, head, {body_, body_bytes});
    connection_->push();
  }
  [[nodiscard]] bool is_sending() const override { return connection_->is_sending(); }
  [[nodiscard]] std::uint64_t bytes_moved() const override { return connection_->bytes_moved(); }
  void flush() override { connection_->drain(); }

  const wire::MessageHeader* poll() override {
    connection_->push();
    // A rank closes its links when it has finished, which may be before we have.
    const wire::Head* head = connection_->is_closed_by_peer() ? nullptr : connection_->next();
    if (head == nullptr) return nullptr;
    incoming_ = std::bit_cast<wire::MessageHeader>(*head);
    return &incoming_;
  }
  const std::byte* body_of(const wire::MessageHeader& header) override {
    const bool has_body =
        header.kind != wire::MessageHeader::Kind::notice &&
        (header.kind != wire::MessageHeader::Kind::whole || header.size > wire::kTinyBytes);
    wire::require(!has_body || header.size == connection_->body().size(),
                  "a body of the wrong size");
    return connection_->body().data();
  }
  void consume() override {}

  std::optional<Offered> offer(ByteView /*bytes*/) override { return {}; }
  bool begin_fetch(ByteSpan into, wire::Reference /*from*/) override {
    connection_->receive_into(into);
    return true;
  }
  std::size_t fetch() override {
    connection_->push();
    return connection_->pull();
  }

  int arm() override {
    return connection_->is_closed_by_peer() ? kRingsTheBell : connection_->arm();
  }
  void sleep(Duration most) override { connection_->sleep(most); }
  void fence() override { connection_->fence(); }

 private:
  std::unique_ptr<Connection> connection_;
  wire::MessageHeader outgoing_;
  const std::byte* body_ = nullptr;
  wire::MessageHeader incoming_;
};

}  // namespace

std::unique_ptr<PeerChannel> network_peer_channel(std::unique_ptr<Connection> connection,
                                                  std::function<void()> check) {
  connection->set_waiting(0s, std::move(check));
  return std::make_unique<TcpPeerChannel>(std::move(connection));
}

}  // namespace fallow::group
