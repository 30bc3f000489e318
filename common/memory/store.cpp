#include "common/memory/store.hpp"

#include <sys/prctl.h>

#include <csignal>
#include <fstream>

#include "common/base/process.hpp"

namespace fallow::memory {
namespace {

/// More than any provider takes for one link, and for loading itself.
constexpr Bytes kRoomForALink = 24 * kMiB;

/// What the process has besides the segment.
Bytes own_memory() {
  std::ifstream status("/proc/self/status");
  Bytes total = 0;
  for (std::string word; status >> word;) {
    if (Bytes kib = 0; word == "RssAnon:" && status >> kib) total += kib * kKiB;
  }
  return total;
}

/// Running out would cost everybody the data.
void check_room_for_a_link(Bytes headroom) {
  if (own_memory() + kRoomForALink <= headroom) return;
  fail(ErrorCode::limit_exceeded, "its links have used up its headroom of {}. Lease more",
       format_bytes(headroom));
}

}  // namespace

Store::Store(std::size_t size, Bytes headroom)
    : segment_(MemorySegment::make(size)),
      headroom_(headroom),
      context_(std::make_shared<transport::DialContext>(std::make_shared<transport::Arena>())) {
  // It holds no core, so its user must have no way to run code in it.
  prctl(PR_SET_DUMPABLE, 0);
  raise_file_limit();
}

void Store::open(transport::SignalingEndpoint endpoint) {
  connector_.emplace(signaling_.emplace(std::move(endpoint)));
  start_thread("fallow-store", [this] { run(); }).detach();
}

void Store::run() {
  try {
    for (std::vector<pollfd> fds; !signaling_->is_closed(); fds.clear()) {
      signaling_->wait(fds, kForever);
      while (const auto signal = signaling_->take()) {
        if (const auto* order = std::get_if<wire::Await>(&*signal)) on(*order);
        if (const auto* order = std::get_if<wire::Forget>(&*signal)) close(order->link_id);
      }
      while (auto made = connector_->take()) {
        if (made->contact.index() == 0) continue;  // It has been given the segment.
        Connection& connection = connections_[made->match.link_id];
        connection.link = std::get<1>(std::move(made->contact));
        connection.thread =
            start_thread("fallow-serve", [this, &connection] { serve(connection); });
      }
    }
  } catch (const std::exception& failure) {
    notice(fmt::format("the store failed: {}", failure.what()));
  }
  // First, or a provider would serve the zeros.
  while (!connections_.empty()) close(connections_.begin()->first);
  segment_.clear_out();
  for (;;) (void)raise(SIGKILL);
}

void Store::on(const wire::Await& order) {
  std::vector<Fd> fds;
  std::function<void()> admit;
  try {
    if (transport::find(order.match.transport).shares_memory) {
      fds.push_back(duplicate(segment_.fd()));
      fds.push_back(duplicate(lifeline_.read.get()));
    } else {
      admit = [this] { check_room_for_a_link(headroom_); };
    }
    connector_->await(order.match, context_, std::move(fds), std::move(admit));
  } catch (const std::exception& failure) {
    signaling_->send(wire::LinkFailed{order.match.link_id, failure.what()});
  }
}

void Store::close(std::uint64_t link_id) {
  connector_->forget(link_id);
  const auto found = connections_.find(link_id);
  if (found == connections_.end()) return;
  Connection& connection = found->second;
  connection.is_closing = true;
  connection.link->interrupt();
  if (connection.thread.joinable()) connection.thread.join();
  connection.link->fence();
  connections_.erase(found);
}

void Store::serve(Connection& connection) const {
  transport::RdmaLink& link = *connection.link;
  const unsigned window = link.layout().window();
  try {
    const transport::Pool all{.bytes = segment_.bytes(), .serial = 1};
    const auto start = link.expose(all, all.bytes.data());
    wire::Head& welcome = link.compose(window);
    welcome.open(0, wire::Kind::room, start ? wire::kHasRoom : 0);
    welcome.size = all.bytes.size();
    put_reference(welcome, wire::ReferenceOffset::room, start.value_or(wire::Reference()));
    link.send(window, 0);
    while (!connection.is_closing) {
      if (const wire::Head* head = link.poll(window)) {
        const wire::Head request = *head;
        link.consume(window);
        answer(link, request);
      } else {
        link.sleep(window, 1s);
      }
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the client will say that it has gone.
  }
}

/// For an end that cannot lock the memory for RDMA. `capacity` is the offset.
void Store::answer(transport::RdmaLink& link, const wire::Head& request) const {
  const unsigned window = link.layout().window();
  const ByteSpan all = segment_.bytes();
  wire::require(request.size <= link.layout().chunk_bytes() && request.capacity <= all.size() &&
                    request.size <= all.size() - request.capacity,
                "a place outside the memory");
  const bool is_read = request.kind == wire::Kind::want_input;
  std::byte* place = &all[request.capacity];
  std::memcpy(is_read ? link.outbox(window) : place, is_read ? place : link.inbox(window),
              request.size);
  link.compose(window).kind = is_read ? wire::Kind::input_chunk : wire::Kind::stream;
  link.send(window, is_read ? request.size : 0);
}

}  // namespace fallow::memory
