#include "executor/process/signaling_relay.hpp"

#include "common/base/units.hpp"
#include "common/wire/signaling.hpp"

namespace fallow::executor {
namespace {

/// Room for a note from each rank of the largest group, and more.
constexpr std::size_t kMostUnsent = kMiB;
/// A flood slows the worker that makes it, and not the executor.
constexpr unsigned kNotesAtOnce = 32;
constexpr Duration kRelayPause = 5ms;

}  // namespace

Relay::Relay(PacketSocket socket, wire::WatchedPage& page, EventLoop& loop, Receiver receiver)
    : socket_(std::move(socket)), page_(page), loop_(loop), receiver_(std::move(receiver)) {
  watch();
}

void Relay::watch() {
  watch_ = loop_.watch(socket_.fd(), [this] { hear(); });
}

void Relay::hear() {
  if (++heard_ % kNotesAtOnce == 0 || !receiver_.has_room()) {
    watch_ = loop_.after(kRelayPause, [this] { watch(); });
    return;
  }
  try {
    const auto packet = socket_.try_receive();
    if (packet && packet->data.size() <= wire::kLongestNote) receiver_.take(packet->data);
    if (socket_.closed()) watch_ = {};
  } catch (const Error&) {
    watch_ = {};
  }
}

bool Relay::send(std::string note) {
  unsent_bytes_ += note.size() + sizeof(std::string);
  unsent_.push_back(std::move(note));
  if (unsent_.size() == 1) flush();
  return unsent_bytes_ <= kMostUnsent;
}

void Relay::flush() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    if (socket_.try_send(unsent_.front()) == PacketSocket::Sent::full) {
      retry_ = loop_.after(kRelayPause, [this] { flush(); });
      return;
    }
    unsent_bytes_ -= unsent_.front().size() + sizeof(std::string);
    page_.count_note();
  }
}

}  // namespace fallow::executor
