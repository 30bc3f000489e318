#include "common/memory/segment_server.hpp"

#include "common/base/process.hpp"

namespace fallow::memory {
namespace {

using transport::RdmaLink;
using transport::tcp::Connection;
using wire::Kind;

/// What the other end reaches: one segment for good, or the one that it has selected.
struct Served {
  ByteSpan bytes;
  SegmentServer::Selector selector;
  Mapping selected{};

  /// A request's `capacity` is its offset.
  [[nodiscard]] ByteSpan place_of(const wire::Head& request) const {
    wire::require(request.capacity <= bytes.size() &&
                      request.size <= bytes.size() - request.capacity &&
                      (!selector || request.kind == Kind::want_input),
                  "a place outside the memory");
    return bytes.subspan(request.capacity, request.size);
  }

  void select(std::uint64_t number) {
    wire::require(selector != nullptr, "a request for another segment");
    selected = selector(number);
    bytes = selected.bytes();
  }
};

void serve_link(Connection& connection, Served& segment, const std::atomic<bool>& is_closing) {
  connection.send(0, {.kind = Kind::room, .size = segment.bytes.size()});
  while (!is_closing) {
    const wire::Head& request = connection.await_next();
    if (request.kind == Kind::want_room) {
      segment.select(request.capacity);
      connection.send(0, {.kind = Kind::room, .size = segment.bytes.size()});
    } else if (request.kind == Kind::want_input) {
      connection.queue(0, {.kind = Kind::input_chunk}, segment.place_of(request));
    } else {
      connection.receive(segment.place_of(request));
      connection.send(0, {.kind = Kind::stream});
    }
  }
}

/// For an end that cannot lock the memory for RDMA.
void answer_through_window(RdmaLink& link, const wire::Head& request, const Served& segment) {
  const unsigned window = link.layout().window();
  wire::require(request.size <= link.layout().chunk_bytes(), "a chunk of the wrong size");
  const bool is_read = request.kind == Kind::want_input;
  std::byte* place = segment.place_of(request).data();
  std::memcpy(is_read ? link.outbox(window) : place, is_read ? place : link.inbox(window),
              request.size);
  link.compose(window).kind = is_read ? Kind::input_chunk : Kind::stream;
  link.send(window, is_read ? request.size : 0);
}

void send_room(RdmaLink& link, std::size_t size, const std::optional<wire::Reference>& start) {
  const unsigned window = link.layout().window();
  wire::Head& head = link.compose(window);
  head.open(0, Kind::room, start ? wire::kHasRoom : 0);
  head.size = size;
  put_reference(head, wire::ReferenceOffset::room, start.value_or(wire::Reference()));
  link.send(window, 0);
}

void serve_link(RdmaLink& link, Served& segment, const std::atomic<bool>& is_closing) {
  const unsigned window = link.layout().window();
  const transport::Pool all{.bytes = segment.bytes, .serial = 1};
  send_room(link, all.bytes.size(),
            all.bytes.empty() ? std::nullopt : link.expose(all, all.bytes.data()));
  for (std::unique_ptr<transport::Region> offered; !is_closing;) {
    const wire::Head* head = link.poll(window);
    if (head == nullptr) {
      link.sleep(window, 1s);
      continue;
    }
    const wire::Head request = *head;
    link.consume(window);
    if (request.kind != Kind::want_room) {
      answer_through_window(link, request, segment);
      continue;
    }
    offered.reset();
    segment.select(request.capacity);
    if (!segment.bytes.empty()) offered = link.offer(segment.bytes);
    send_room(link, segment.bytes.size(), offered ? std::optional(offered->start) : std::nullopt);
  }
}

template <class Link>
class ServerOver final : public SegmentServer {
 public:
  ServerOver(std::unique_ptr<Link> link, Served segment)
      : segment_(std::move(segment)),
        link_(std::move(link)),
        thread_(start_thread("fallow-serve", [this] { run(); })) {}

  ~ServerOver() override {
    is_closing_ = true;
    link_->interrupt();
    thread_.join();
    link_->fence();
  }

 private:
  void run() {
    try {
      serve_link(*link_, segment_, is_closing_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the client says that it has gone.
    }
  }

  Served segment_;
  std::unique_ptr<Link> link_;
  std::atomic<bool> is_closing_{false};
  std::thread thread_;
};

}  // namespace

std::unique_ptr<SegmentServer> SegmentServer::over(transport::PeerConnection contact,
                                                   ByteSpan segment, Selector selector) {
  Served served{segment, std::move(selector)};
  if (auto* connection = std::get_if<std::unique_ptr<Connection>>(&contact))
    return std::make_unique<ServerOver<Connection>>(std::move(*connection), std::move(served));
  return std::make_unique<ServerOver<RdmaLink>>(std::get<1>(std::move(contact)), std::move(served));
}

}  // namespace fallow::memory
