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
        servers_[made->match.link_id] =
            SegmentServer::over(std::move(made->contact), segment_.bytes());
      }
    }
  } catch (const std::exception& failure) {
    notice(fmt::format("the store failed: {}", failure.what()));
  }
  // First, or a provider would serve the zeros.
  servers_.clear();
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
  servers_.erase(link_id);
}

}  // namespace fallow::memory
