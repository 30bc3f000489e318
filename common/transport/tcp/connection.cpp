#include "common/transport/tcp/connection.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <thread>

#include "common/base/spin_backoff.hpp"

namespace fallow::transport::tcp {
namespace {

/// Copying this much of a payload costs less than a second system call.
constexpr std::size_t kReadAhead = 16 * kKiB + 2 * wire::kHeadBytes;
/// Likewise, copying this much costs less than gathering it.
constexpr std::size_t kLargestCopiedBody = 4 * kKiB;
/// The kernel goes on for as long as the peer keeps up, and the caller has other sockets to serve.
constexpr std::size_t kLargestRead = 4 * kMiB;
constexpr Duration kSilentFor = 2s;
constexpr Duration kCheckEvery = 20ms;

ByteView bytes_of_head(const wire::Head& head) { return std::as_bytes(std::span(&head, 1)); }

void set_option(int socket, int name, int value) {
  setsockopt(socket, IPPROTO_TCP, name, &value, sizeof value);
}

}  // namespace

Connection::Connection(Fd socket) : socket_(std::move(socket)), buffer_(kReadAhead) {
  set_option(socket_.get(), TCP_NODELAY, 1);
}

// Sending.

void Connection::send(unsigned slot, wire::Head head, ByteView body) {
  head.stamp = slot | static_cast<std::uint32_t>(body.size()) << kBodyShift;
  unsent_.copy(bytes_of_head(head));
  if (body.size() <= kLargestCopiedBody) unsent_.copy(std::exchange(body, {}));
  write(body);
}

void Connection::queue(unsigned slot, wire::Head head, ByteView payload, const void* owner) {
  head.stamp = slot | kHasPayload;
  head.size = payload.size();
  unsent_.copy(bytes_of_head(head));
  unsent_.borrow(payload, owner);
}

/// It does not throw, since what the peer sent before it went has yet to be read.
void Connection::write(ByteView last) {
  const std::ptrdiff_t count = unsent_.write(socket_.get(), last);
  if (count >= 0) {
    bytes_moved_ += static_cast<std::size_t>(count);
    return;
  }
  note_end(State::broken, "cannot send over TCP: " + errno_text());
  unsent_.clear();
  // Or a later frame would be taken for the rest of this one.
  shutdown(socket_.get(), SHUT_WR);
}

// Receiving.

std::size_t Connection::frame_bytes() const {
  if (buffered().size() < wire::kHeadBytes) return wire::kHeadBytes;
  std::uint32_t stamp = 0;
  std::memcpy(&stamp, buffered().data(), sizeof stamp);
  wire::require(stamp >> kBodyShift <= kLargestBody, "too long a frame");
  return wire::kHeadBytes + (stamp >> kBodyShift);
}

const wire::Head* Connection::next() {
  if (payload_left_ > 0 && pull() > 0) return nullptr;
  for (std::size_t wanted = 0; buffered().size() < frame_bytes();) {
    // A second read is worth it only if the first has brought the head.
    if (std::exchange(wanted, frame_bytes()) == frame_bytes()) return nullptr;
    read({}, wanted);
  }
  const std::size_t size = frame_bytes();
  std::memcpy(static_cast<void*>(&head_), buffered().data(), wire::kHeadBytes);
  body_ = buffered().subspan(wire::kHeadBytes, size - wire::kHeadBytes);
  begin_ += size;
  payload_left_ = has_payload(head_) ? head_.size : 0;
  payload_room_ = nullptr;
  return &head_;
}

void Connection::receive_into(ByteSpan room, const void* owner) {
  wire::require(payload_room_ == nullptr && room.size() == payload_left_,
                "a payload of the wrong size");
  payload_room_ = room.data();
  room_owner_ = owner;
}

std::size_t Connection::pull() {
  const auto advance = [this](std::size_t count) {
    payload_left_ -= count;
    if (payload_room_ != nullptr) payload_room_ += count;
  };
  const std::size_t early = std::min(buffered().size(), payload_left_);
  if (payload_room_ != nullptr) std::copy_n(buffered().data(), early, payload_room_);
  begin_ += early;
  advance(early);
  if (payload_left_ > 0) advance(read({payload_room_, std::min(payload_left_, kLargestRead)}, 0));
  return payload_left_;
}

std::size_t Connection::read(ByteSpan direct, std::size_t frame_bytes) {
  if (begin_ > 0) {
    std::memmove(buffer_.data(), buffered().data(), buffered().size());
    end_ -= std::exchange(begin_, 0);
  }
  if (frame_bytes > buffer_.size()) buffer_.resize(frame_bytes);
  const std::size_t room = std::max(frame_bytes, kReadAhead) - end_;

  ssize_t result = 0;
  if (direct.empty()) {
    result = recv(socket_.get(), &buffer_[end_], room, MSG_DONTWAIT);
  } else if (direct.data() == nullptr) {
    result = recv(socket_.get(), nullptr, direct.size(), MSG_DONTWAIT | MSG_TRUNC);
  } else {
    std::array pieces{iovec{direct.data(), direct.size()}, iovec{buffer_.data(), room}};
    msghdr message{};
    message.msg_iov = pieces.data();
    message.msg_iovlen = direct.size() < payload_left_ ? 1 : 2;
    result = recvmsg(socket_.get(), &message, MSG_DONTWAIT);
  }
  if (result <= 0) {
    if (result == 0) {
      note_end(State::closed_by_peer, "the other end closed the TCP connection");
    } else if (errno != EAGAIN && errno != EINTR) {
      note_end(State::broken, "cannot receive over TCP: " + errno_text());
    }
    throw_if_ended();
    return 0;
  }
  const auto count = static_cast<std::size_t>(result);
  bytes_moved_ += count;
  end_ += count - std::min(count, direct.size());
  return std::min(count, direct.size());
}

// Waiting.

void Connection::set_waiting(Duration hot_for, std::function<void()> check) {
  hot_for_ = hot_for;
  check_ = std::move(check);
}

const wire::Head& Connection::await_next() {
  flush();
  wait_until(POLLIN, [this] { return next() != nullptr; });
  return head_;
}

void Connection::receive(ByteSpan room) {
  receive_into(room);
  await_payload();
}

void Connection::await_payload() {
  wait_until(POLLIN, [this] { return pull() == 0; });
}

void Connection::flush() {
  if (!is_sending()) return;
  wait_until(POLLOUT, [this] {
    push();
    return !is_sending();
  });
}

void Connection::drain() {
  flush();
  const auto is_drained = [this] {
    int left = 0;
    if (ioctl(socket_.get(), SIOCOUTQNSD, &left) != 0 || left == 0) return true;
    // A reset leaves the count as it was.
    pollfd ended{socket_.get(), 0, 0};
    return poll_until({&ended, 1}, Clock::now());
  };
  if (is_drained()) return;
  // The socket then counts as writable only when nothing is left.
  set_option(socket_.get(), TCP_NOTSENT_LOWAT, 1);
  wait_until(POLLOUT, is_drained);
  set_option(socket_.get(), TCP_NOTSENT_LOWAT, 0);
}

void Connection::wait_until(short events, const std::function<bool()>& is_done) {
  SpinBackoff backoff(hot_for_);
  for (std::uint64_t before = bytes_moved_; !is_done(); before = bytes_moved_) {
    if (check_) check_();
    if (bytes_moved_ != before) {
      backoff.renew();
      continue;
    }
    throw_if_ended();
    if (!backoff.keep_polling()) sleep_on(events, check_ ? kCheckEvery : kForever);
  }
}

void Connection::sleep(Duration timeout) {
  if (interrupted_ || buffered().size() >= (payload_left_ > 0 ? 1 : frame_bytes())) return;
  sleep_on(is_sending() ? POLLIN | POLLOUT : POLLIN, timeout);
}

void Connection::sleep_on(short events, Duration timeout) {
  if (state_ != State::open) return std::this_thread::sleep_for(std::min<Duration>(timeout, 500us));
  // POLLRDHUP is how an interrupt reaches a writer.
  pollfd entry{socket_.get(), static_cast<short>(events | POLLRDHUP), 0};
  poll_until({&entry, 1}, Clock::now() + timeout);
  if (events == POLLOUT && (entry.revents & POLLRDHUP) != 0)
    note_end(State::broken, "the other end closed the TCP connection before it had read all");
}

int Connection::arm() {
  if (state_ != State::open) return -1;
  if (!is_sending()) {
    both_ways_.reset();
    return socket_.get();
  }
  if (!both_ways_) {
    both_ways_.reset(epoll_create1(EPOLL_CLOEXEC));
    epoll_event event{EPOLLIN | EPOLLOUT, {}};
    if (epoll_ctl(both_ways_.get(), EPOLL_CTL_ADD, socket_.get(), &event) != 0) both_ways_.reset();
  }
  return both_ways_.get();
}

// Ending.

void Connection::interrupt() {
  interrupted_ = true;
  // It wakes every sleeper, and what has come can still be read.
  shutdown(socket_.get(), SHUT_RD);
}

void Connection::fence() {
  interrupted_ = true;
  shutdown(socket_.get(), SHUT_RDWR);
  unsent_.clear();
  payload_room_ = nullptr;
}

void Connection::note_end(State state, std::string why) {
  if (state_ == State::broken || state_ == state) return;
  state_ = state;
  why_ended_ = std::move(why);
  ended_at_ = Clock::now();
}

void Connection::throw_if_ended() const {
  if (interrupted_) throw LinkBroken("the channel was closed");
  if (state_ != State::open && Clock::now() >= ended_at_ + kSilentFor) throw LinkBroken(why_ended_);
}

}  // namespace fallow::transport::tcp
