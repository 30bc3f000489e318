#include "common/transport/signaling.hpp"

namespace fallow::post {

std::optional<wire::ClientNote> Post::take() {
  const std::uint32_t count = *premises_.notes;
  if (const auto packet = premises_.socket.try_receive())
    return wire::decode<wire::ClientNote>(packet->data);
  seen_ = count;
  return {};
}

void Post::ring() const {
  ++*premises_.notes;
  bell_.raise();
}

void Post::wait(std::vector<pollfd>& fds, Duration most) {
  fds.push_back({is_closed() ? -1 : premises_.socket.fd(), POLLIN, 0});
  fds.push_back({bell_.get(), POLLIN, 0});
  if (!has_news()) poll_until(fds, Clock::now() + most);
  if (fds.back().revents != 0) bell_.clear();
  // The executor counts a note after it has sent it, and does not count a hang-up.
  if (fds[fds.size() - 2].revents != 0) ++*premises_.notes;
}

}  // namespace fallow::post
