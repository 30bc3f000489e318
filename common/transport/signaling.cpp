#include "common/transport/signaling.hpp"

namespace fallow::transport {

std::optional<wire::ClientSignal> SignalingChannel::take() {
  const std::uint32_t count = *endpoint_.signals;
  if (const auto packet = (diverted_ ? *diverted_ : endpoint_.socket).try_receive())
    return wire::decode<wire::ClientSignal>(packet->data);
  seen_ = count;
  return {};
}

PacketSocket SignalingChannel::divert() {
  auto [ours, theirs] = PacketSocket::pair();
  diverted_ = std::move(ours);
  return std::move(theirs);
}

void SignalingChannel::wake() const {
  ++*endpoint_.signals;
  bell_.raise();
}

void SignalingChannel::wait(std::vector<pollfd>& fds, Duration most) {
  fds.push_back({is_closed() ? -1 : inbox().fd(), POLLIN, 0});
  fds.push_back({bell_.get(), POLLIN, 0});
  if (!has_pending()) poll_until(fds, Clock::now() + most);
  if (fds.back().revents != 0) bell_.clear();
  // The executor counts a signal after it has sent it, and does not count a hang-up.
  if (fds[fds.size() - 2].revents != 0) ++*endpoint_.signals;
}

}  // namespace fallow::transport
