#include "common/net/packet_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "common/base/fail.hpp"

namespace fallow {
namespace {

constexpr std::size_t kMostFds = 16;
// The first byte of a packet says where the message is.
constexpr char kInline = 'i';
constexpr char kInLastFd = 'f';

struct alignas(cmsghdr) FdSpace {
  std::array<char, CMSG_SPACE(kMostFds * sizeof(int))> bytes{};
};

/// Makes a socket and binds or connects it.
Fd open_named(const std::string& name, int (*attach)(int, const sockaddr*, socklen_t),
              std::string_view action) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t length =
      name.copy(&address.sun_path[name.starts_with('/') ? 0 : 1], sizeof address.sun_path - 1);
  Fd fd(check_system(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), action));
  check_system(attach(fd.get(), reinterpret_cast<const sockaddr*>(&address),
                      static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)),
               action);
  return fd;
}

std::vector<Fd> take_fds(msghdr& message) {
  std::vector<Fd> fds;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      fds.emplace_back(fd);
    }
  }
  return fds;
}

}  // namespace

std::pair<PacketSocket, PacketSocket> PacketSocket::pair() {
  std::array<int, 2> ends{};
  check_system(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()),
               "make a socket pair");
  return {PacketSocket(Fd(ends[0])), PacketSocket(Fd(ends[1]))};
}

Fd PacketSocket::listen(const std::string& name) {
  Fd fd = open_named(name, ::bind, "bind a Unix socket");
  check_system(::listen(fd.get(), SOMAXCONN), "listen on a Unix socket");
  return fd;
}

PacketSocket PacketSocket::connect(const std::string& name) {
  return PacketSocket(open_named(name, ::connect, "connect to a Unix socket"));
}

PacketSocket::Sent PacketSocket::try_send(std::string_view data, std::span<const int> fds) const {
  std::vector<int> passed(fds.begin(), fds.end());
  std::string body(1, kInline);
  Fd spill;
  if (data.size() > kLongestInline) {
    spill = make_memfd("fallow-message", data);
    passed.push_back(spill.get());
    body[0] = kInLastFd;
  } else {
    body += data;
  }
  if (passed.size() > kMostFds) fail(ErrorCode::system, "too many descriptors in one message");

  iovec part{body.data(), body.size()};
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  FdSpace space;
  if (!passed.empty()) {
    const std::size_t size = passed.size() * sizeof(int);
    message.msg_control = space.bytes.data();
    message.msg_controllen = CMSG_SPACE(size);
    auto* rights = reinterpret_cast<cmsghdr*>(space.bytes.data());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(size);
    std::memcpy(CMSG_DATA(rights), passed.data(), size);
  }
  if (sendmsg(fd_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return Sent::done;
  if (errno == EAGAIN) return Sent::full;
  if (errno == EPIPE || errno == ECONNRESET) return Sent::closed;
  fail_errno("send on a Unix socket");
}

bool PacketSocket::send(std::string_view data, std::span<const int> fds) const {
  for (;;) {
    const Sent sent = try_send(data, fds);
    if (sent != Sent::full) return sent == Sent::done;
    pollfd writable{fd_.get(), POLLOUT, 0};
    poll_until({&writable, 1}, Clock::now() + kForever);
  }
}

std::optional<Packet> PacketSocket::try_receive(std::size_t limit) {
  std::string body(kLongestInline + 1, '\0');
  iovec part{body.data(), body.size()};
  FdSpace space;
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  message.msg_control = space.bytes.data();
  message.msg_controllen = space.bytes.size();
  ssize_t size = recvmsg(fd_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // A peer that died with unread messages is reported first, ahead of what it had sent.
  if (size < 0 && errno == ECONNRESET) {
    size = recvmsg(fd_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  }
  if (size <= 0) {
    closed_ = size == 0 || errno != EAGAIN;
    return {};
  }

  Packet packet{body.substr(1, static_cast<std::size_t>(size) - 1), take_fds(message)};
  if ((message.msg_flags & MSG_CTRUNC) != 0) fail_errno("receive descriptors", EMFILE);
  if (body[0] == kInline && (message.msg_flags & MSG_TRUNC) == 0) return packet;
  if (body[0] != kInLastFd || packet.fds.empty() || limit <= kLongestInline) {
    fail(ErrorCode::protocol, "a local peer sent a message that is too long or malformed");
  }
  lseek(packet.fds.back().get(), 0, SEEK_SET);
  packet.data = read_all(packet.fds.back().get(), limit, "a local message");
  packet.fds.pop_back();
  return packet;
}

std::optional<Packet> PacketSocket::receive(Time deadline, std::size_t limit) {
  while (wait_readable(fd_.get(), deadline)) {
    auto packet = try_receive(limit);
    if (packet || closed_) return packet;
  }
  return {};
}

}  // namespace fallow
