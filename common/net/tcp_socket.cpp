#include "common/net/tcp_socket.hpp"

#include <netinet/in.h>

#include "common/base/fail.hpp"

namespace fallow {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

Fd open_socket(const IpAddress& address) {
  return Fd(check_system(socket(address.get()->sa_family, SOCK_STREAM | kSocketFlags, 0),
                         "make a TCP socket"));
}

}  // namespace

Fd listen_tcp(const IpAddress& address) {
  Fd socket = open_socket(address);
  // So that the connections of an earlier listener do not keep its port.
  const int yes = 1;
  setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  const int no = 0;
  setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
  if (bind(socket.get(), address.get(), address.size()) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0) {
    const int number = errno;
    fail_errno("listen at " + address.with_port(address.port()), number);
  }
  return socket;
}

IpAddress bound_address(int socket) {
  sockaddr_storage name{};
  socklen_t size = sizeof name;
  auto* address = reinterpret_cast<sockaddr*>(&name);
  check_system(getsockname(socket, address, &size), "find a socket's address");
  return IpAddress(address);
}

Fd accept_tcp(int listener) {
  Fd socket(accept4(listener, nullptr, nullptr, kSocketFlags));
  // The caller would stay in the queue, and wake the listener for ever.
  if (!socket && (errno == EMFILE || errno == ENFILE)) fail_errno("accept a connection");
  return socket;
}

Fd begin_connecting(const IpAddress& address) {
  Fd socket = open_socket(address);
  if (connect(socket.get(), address.get(), address.size()) != 0 && errno != EINPROGRESS) {
    const std::string why = errno_text();
    fail(ErrorCode::unreachable, "cannot connect to {}: {}", address.with_port(address.port()),
         why);
  }
  return socket;
}

}  // namespace fallow
