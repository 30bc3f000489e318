#include "common/transport/tcp/send_queue.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "common/base/units.hpp"

namespace fallow::transport::tcp {
namespace {

/// The kernel goes on for as long as the peer keeps up, and the caller has other sockets to serve.
constexpr std::size_t kLargestWrite = 4 * kMiB;

/// The pieces of one write. Once one has been cut short, it takes no more.
class Gather {
 public:
  void add(const std::byte* bytes, std::size_t size) {
    static std::array<std::byte, 64 * kKiB> zeros;
    const std::size_t taken =
        std::min(size, bytes != nullptr ? room_ : std::min(room_, zeros.size()));
    if (taken == 0) return;
    pieces_.at(count_++) = {bytes != nullptr ? const_cast<std::byte*>(bytes) : zeros.data(), taken};
    room_ = taken < size || count_ == pieces_.size() ? 0 : room_ - taken;
  }

  ssize_t write(int socket) {
    constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
    if (count_ == 1) return send(socket, pieces_[0].iov_base, pieces_[0].iov_len, kFlags);
    msghdr message{};
    message.msg_iov = pieces_.data();
    message.msg_iovlen = count_;
    return sendmsg(socket, &message, kFlags);
  }

 private:
  std::array<iovec, 8> pieces_{};
  std::size_t count_ = 0;
  std::size_t room_ = kLargestWrite;
};

}  // namespace

void SendQueue::borrow(ByteView bytes, const void* owner) {
  if (!bytes.empty()) borrowed_.push_back({copies_.size(), bytes.data(), bytes.size(), owner});
}

void SendQueue::withdraw(const void* owner) {
  for (Borrowed& payload : borrowed_) {
    if (payload.owner == owner) payload.bytes = nullptr;
  }
}

std::ptrdiff_t SendQueue::write(int socket, ByteView last) {
  Gather gather;
  std::size_t copied = 0;
  for (const Borrowed& payload : borrowed_) {
    gather.add(copies_.data() + copied, payload.after - copied);
    gather.add(payload.bytes, payload.size);
    copied = payload.after;
  }
  gather.add(copies_.data() + copied, copies_.size() - copied);
  gather.add(last.data(), last.size());

  const ssize_t result = gather.write(socket);
  if (result < 0 && errno != EAGAIN && errno != EINTR) return -1;
  const ssize_t count = std::max<ssize_t>(result, 0);
  copy(last.subspan(drop(static_cast<std::size_t>(count))));
  return count;
}

std::size_t SendQueue::drop(std::size_t count) {
  std::size_t copied = 0;
  const auto drop_copies = [&](std::size_t up_to) {
    const std::size_t size = std::min(count, up_to - copied);
    copied += size;
    count -= size;
  };
  for (Borrowed& payload : borrowed_) {
    drop_copies(payload.after);
    const std::size_t size = std::min(count, payload.size);
    if (payload.bytes != nullptr) payload.bytes += size;
    payload.size -= size;
    count -= size;
  }
  drop_copies(copies_.size());
  copies_.erase(copies_.begin(), copies_.begin() + static_cast<std::ptrdiff_t>(copied));
  std::erase_if(borrowed_, [](const Borrowed& payload) { return payload.size == 0; });
  for (Borrowed& payload : borrowed_) payload.after -= std::min(payload.after, copied);
  return count;
}

void SendQueue::clear() {
  copies_.clear();
  borrowed_.clear();
}

}  // namespace fallow::transport::tcp
