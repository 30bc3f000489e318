#include "executor/process/signaling_relay.hpp"

#include "common/base/units.hpp"
#include "common/wire/signaling.hpp"

namespace fallow::executor {
namespace {

/// Room for a signaling message from each rank of the largest group, and more.
constexpr std::size_t kMostUnsent = kMiB;
/// A flood slows the worker that makes it, and not the executor.
constexpr unsigned kSignalsAtOnce = 32;
constexpr Duration kRelayPause = 5ms;

}  // namespace

SignalingRelay::SignalingRelay(PacketSocket socket, wire::WatchedPage& page, EventLoop& loop,
                               Receiver receiver)
    : socket_(std::move(socket)), page_(page), loop_(loop), receiver_(std::move(receiver)) {
  watch();
}

void SignalingRelay::watch() {
  watch_ = loop_.watch(socket_.fd(), [this] { hear(); });
}

void SignalingRelay::hear() {
  if (++heard_ % kSignalsAtOnce == 0 || !receiver_.has_room()) {
    watch_ = loop_.after(kRelayPause, [this] { watch(); });
    return;
  }
  try {
    const auto packet = socket_.try_receive();
    if (packet && packet->data.size() <= wire::kLongestSignal) receiver_.take(packet->data);
    if (socket_.closed()) watch_ = {};
  } catch (const Error&) {
    watch_ = {};
  }
}

bool SignalingRelay::send(std::string signal) {
  unsent_bytes_ += signal.size() + sizeof(std::string);
  unsent_.push_back(std::move(signal));
  if (unsent_.size() == 1) flush();
  return unsent_bytes_ <= kMostUnsent;
}

void SignalingRelay::flush() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    if (socket_.try_send(unsent_.front()) == PacketSocket::Sent::full) {
      retry_ = loop_.after(kRelayPause, [this] { flush(); });
      return;
    }
    unsent_bytes_ -= unsent_.front().size() + sizeof(std::string);
    page_.count_signal();
  }
}

}  // namespace fallow::executor
