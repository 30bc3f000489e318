#pragma once

#include <sys/socket.h>

#include <optional>

#include "client/agent/state_folder.hpp"
#include "common/base/fd.hpp"

struct ssl_st;

namespace fallow::agent {

/// Whole messages over a socket, for one thread at a time. It throws `unreachable` once it is
/// broken.
class Stream : NonMovable {
 public:
  /// `meanwhile` runs after each `slice` in which nothing moves. What it throws ends the stream.
  explicit Stream(Fd socket, Duration slice = {}, std::function<void()> meanwhile = {});
  ~Stream();

  /// To the Unix socket if that is in reach, and else over TLS. Null if it cannot.
  static std::unique_ptr<Stream> connect(const Owner& owner,
                                         const std::function<void()>& meanwhile);
  /// It does not block.
  static Fd listen(const std::string& abstract_name);

  /// TLS 1.3, in which each end proves that it has the secret.
  void secure(const std::string& secret, bool is_server);
  [[nodiscard]] bool is_secure() const { return tls_ != nullptr; }
  /// Of a Unix socket.
  [[nodiscard]] ucred peer() const;

  void send(std::string_view message);
  std::string receive();
  /// What `receive` would give, if that has come whole and is short. It is not for TLS.
  std::optional<std::string_view> peek();
  [[nodiscard]] int fd() const { return socket_.get(); }
  /// Whether the other end has closed it. Any thread may ask.
  [[nodiscard]] bool has_closed(Duration wait = {}) const;

 private:
  void wait_for_socket(const char* action);
  void write_raw(std::string_view bytes);
  std::size_t read_raw(std::span<char> into);
  int run_tls(const std::function<int()>& step);
  void write(std::string_view bytes);
  void read(std::span<char> into);

  Fd socket_;
  std::function<void()> meanwhile_;
  std::string secret_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_{nullptr, nullptr};
  Time handshake_deadline_ = Time::max();
  std::string buffer_ = std::string(16 * kKiB, '\0');
  std::string_view unread_;
};

}  // namespace fallow::agent
