#include <netinet/in.h>
#include <netinet/tcp.h>

#include "benchmarks/bare/path.hpp"
#include "common/net/tcp_socket.hpp"

namespace fallow::bench {
namespace {

/// A polled socket, and messages whose sizes both ends know.
class TcpPath final : public MessagePath<TcpPath> {
 public:
  TcpPath(Fd socket, const Terms& terms, std::size_t incoming_bytes)
      : MessagePath(terms), socket_(std::move(socket)), incoming_bytes_(incoming_bytes) {
    std::ranges::fill(memory_.bytes(), std::byte{0});
    const int yes = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  }

  ByteSpan incoming() { return memory_.bytes().first(side_bytes()); }
  ByteSpan outgoing() { return memory_.bytes().subspan(side_bytes(), side_bytes()); }

  void send(std::size_t size) {
    ByteSpan left = outgoing().first(size);
    Watchdog::until([&] {
      return advance(left, ::send(socket_.get(), left.data(), left.size(), MSG_NOSIGNAL));
    });
  }

  void receive(bool sleeps) {
    ByteSpan left = incoming().first(incoming_bytes_);
    if (sleeps) wait_readable(socket_.get(), Clock::now() + 20s);
    Watchdog::until(
        [&] { return advance(left, recv(socket_.get(), left.data(), left.size(), 0)); });
  }

  void finish() {}

 private:
  /// Returns whether nothing is left.
  static bool advance(ByteSpan& left, ssize_t count) {
    if (count < 0 && errno != EAGAIN && errno != EINTR) fail_errno("use the bare socket");
    if (count > 0) left = left.subspan(static_cast<std::size_t>(count));
    return left.empty();
  }

  Fd socket_;
  std::size_t incoming_bytes_;
  Mapping memory_ = Mapping::for_payload(2 * side_bytes());
};

class TcpListener final : public PathListener {
 public:
  TcpListener(const std::string& address, const Terms& terms)
      : socket_(listen_tcp(IpAddress::local(address))), terms_(terms) {}

  [[nodiscard]] std::string endpoint() const override {
    return std::to_string(bound_address(socket_.get()).port());
  }
  std::unique_ptr<Path> accept(const std::string& /*caller*/) override {
    wait_readable(socket_.get(), Clock::now() + 20s);
    Fd caller = accept_tcp(socket_.get());
    if (!caller) fail(ErrorCode::unreachable, "the baseline's other end did not connect");
    return std::make_unique<TcpPath>(std::move(caller), terms_, terms_.shape.request_bytes);
  }

 private:
  Fd socket_;
  Terms terms_;
};

class TcpDialer final : public PathDialer {
 public:
  TcpDialer(std::string address, const Terms& terms)
      : address_(std::move(address)), terms_(terms) {}

  [[nodiscard]] std::string name() const override { return ""; }
  std::unique_ptr<Path> connect(const std::string& endpoint) override {
    const auto worker = IpAddress::parse(address_, static_cast<std::uint16_t>(std::stoi(endpoint)));
    if (!worker) fail(ErrorCode::protocol, "the worker's address is malformed");
    return std::make_unique<TcpPath>(begin_connecting(*worker), terms_, terms_.shape.reply_bytes);
  }

 private:
  std::string address_;
  Terms terms_;
};

}  // namespace

std::unique_ptr<PathListener> tcp_listener(const std::string& address, const Terms& terms) {
  return std::make_unique<TcpListener>(address, terms);
}

std::unique_ptr<PathDialer> tcp_dialer(const std::string& address, const Terms& terms) {
  return std::make_unique<TcpDialer>(address, terms);
}

}  // namespace fallow::bench
