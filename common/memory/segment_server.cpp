#include "common/memory/segment_server.hpp"

#include "common/base/process.hpp"

namespace fallow::memory {
namespace {

using transport::RdmaLink;
using transport::tcp::Connection;
using wire::Kind;

/// A request's `capacity` is its offset.
ByteSpan place_of(const wire::Head& request, ByteSpan segment) {
  wire::require(
      request.capacity <= segment.size() && request.size <= segment.size() - request.capacity,
      "a place outside the memory");
  return segment.subspan(request.capacity, request.size);
}

void serve_link(Connection& connection, ByteSpan segment, const std::atomic<bool>& is_closing) {
  connection.send(0, {.kind = Kind::room, .size = segment.size()});
  while (!is_closing) {
    const wire::Head& request = connection.await_next();
    if (request.kind == Kind::want_input) {
      connection.queue(0, {.kind = Kind::input_chunk}, place_of(request, segment));
    } else {
      connection.receive(place_of(request, segment));
      connection.send(0, {.kind = Kind::stream});
    }
  }
}

/// For an end that cannot lock the memory for RDMA.
void answer_through_window(RdmaLink& link, const wire::Head& request, ByteSpan segment) {
  const unsigned window = link.layout().window();
  wire::require(request.size <= link.layout().chunk_bytes(), "a chunk of the wrong size");
  const bool is_read = request.kind == Kind::want_input;
  std::byte* place = place_of(request, segment).data();
  std::memcpy(is_read ? link.outbox(window) : place, is_read ? place : link.inbox(window),
              request.size);
  link.compose(window).kind = is_read ? Kind::input_chunk : Kind::stream;
  link.send(window, is_read ? request.size : 0);
}

void serve_link(RdmaLink& link, ByteSpan segment, const std::atomic<bool>& is_closing) {
  const unsigned window = link.layout().window();
  const transport::Pool all{.bytes = segment, .serial = 1};
  const auto start = link.expose(all, all.bytes.data());
  wire::Head& welcome = link.compose(window);
  welcome.open(0, Kind::room, start ? wire::kHasRoom : 0);
  welcome.size = all.bytes.size();
  put_reference(welcome, wire::ReferenceOffset::room, start.value_or(wire::Reference()));
  link.send(window, 0);
  while (!is_closing) {
    if (const wire::Head* head = link.poll(window)) {
      const wire::Head request = *head;
      link.consume(window);
      answer_through_window(link, request, segment);
    } else {
      link.sleep(window, 1s);
    }
  }
}

template <class Link>
class ServerOver final : public SegmentServer {
 public:
  ServerOver(std::unique_ptr<Link> link, ByteSpan segment)
      : link_(std::move(link)),
        thread_(start_thread("fallow-serve", [this, segment] { run(segment); })) {}

  ~ServerOver() override {
    is_closing_ = true;
    link_->interrupt();
    thread_.join();
    link_->fence();
  }

 private:
  void run(ByteSpan segment) {
    try {
      serve_link(*link_, segment, is_closing_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the client says that it has gone.
    }
  }

  std::unique_ptr<Link> link_;
  std::atomic<bool> is_closing_{false};
  std::thread thread_;
};

}  // namespace

std::unique_ptr<SegmentServer> SegmentServer::over(transport::PeerConnection contact,
                                                   ByteSpan segment) {
  if (auto* connection = std::get_if<std::unique_ptr<Connection>>(&contact))
    return std::make_unique<ServerOver<Connection>>(std::move(*connection), segment);
  return std::make_unique<ServerOver<RdmaLink>>(std::get<1>(std::move(contact)), segment);
}

}  // namespace fallow::memory
