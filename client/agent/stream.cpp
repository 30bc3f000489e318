#include "client/agent/stream.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/net/tcp_socket.hpp"

namespace fallow::agent {
namespace {

constexpr Duration kSlice = 50ms;
constexpr Duration kConnectWithin = 3s;
constexpr Duration kHandshakeWithin = 5s;
constexpr std::size_t kPiece = 16 * kKiB;
constexpr Bytes kLongestMessage = limits::kNamedPayload + limits::kMessage;

[[noreturn]] void fail_as_broken(std::string_view why) {
  fail(ErrorCode::unreachable, "the connection to the agent has ended: {}", why);
}

void set_timeouts(int socket, Duration slice) {
  const timeval time{slice / 1s, (slice % 1s) / 1us};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(socket, SOL_SOCKET, option, &time, sizeof time);
}

/// Runs `bind` or `connect`, and gives an empty socket if that fails.
Fd unix_socket_at(const std::string& name, int (*use)(int, const sockaddr*, socklen_t)) {
  Fd made(check_system(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                       "make a socket"));
  sockaddr_un address{AF_UNIX, {}};
  const std::size_t size =
      offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], 100);
  if (use(made.get(), reinterpret_cast<sockaddr*>(&address), static_cast<socklen_t>(size)) != 0)
    made.reset();
  return made;
}

unsigned give_secret(SSL* tls, const char* /*identity*/, unsigned char* into, unsigned room) {
  const auto& secret = *static_cast<const std::string*>(SSL_get_app_data(tls));
  return static_cast<unsigned>(secret.copy(reinterpret_cast<char*>(into), room));
}

SSL_CTX* make_tls_context() {
  SSL_CTX* context = SSL_CTX_new(TLS_method());
  if (context == nullptr) fail(ErrorCode::system, "OpenSSL cannot start");
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_psk_server_callback(context, give_secret);
  SSL_CTX_set_psk_client_callback(context,
                                  [](SSL* tls, const char* hint, char* identity, unsigned /*size*/,
                                     unsigned char* into, unsigned room) {
                                    std::ranges::copy("fallow", identity);
                                    return give_secret(tls, hint, into, room);
                                  });
  return context;
}

/// All addresses are tried at once, since a login node has some that lead nowhere from here.
std::unique_ptr<Stream> connect_over_tls(const Owner& owner,
                                         const std::function<void()>& meanwhile) {
  std::vector<Fd> sockets;
  std::vector<pollfd> tries;
  for (const std::string& host : owner.addresses) {
    try {
      if (const auto address = IpAddress::parse(host, owner.port))
        tries.push_back({sockets.emplace_back(begin_connecting(*address)).get(), POLLOUT, 0});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): there is no route to it.
    }
  }
  const Time deadline = Clock::now() + kConnectWithin;
  for (std::size_t left = tries.size(); left > 0 && poll_until(tries, deadline); --left) {
    const auto ready = std::ranges::find_if(tries, [](pollfd each) { return each.revents != 0; });
    ready->fd = -1;
    try {
      auto stream = std::make_unique<Stream>(
          std::move(sockets[static_cast<std::size_t>(ready - tries.begin())]), kSlice, meanwhile);
      stream->secure(owner.secret, false);
      return stream;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unreachable) throw;
    }
  }
  return nullptr;
}

}  // namespace

Stream::Stream(Fd socket, Duration slice, std::function<void()> meanwhile)
    : socket_(std::move(socket)), meanwhile_(std::move(meanwhile)) {
  // Blocking with a timeout takes a system call less than polling.
  fcntl(socket_.get(), F_SETFL, 0);
  set_timeouts(socket_.get(), slice);
}

Stream::~Stream() = default;

std::unique_ptr<Stream> Stream::connect(const Owner& owner,
                                        const std::function<void()>& meanwhile) {
  if (owner.socket.empty() || owner.heartbeat == Owner::kReleased) return nullptr;
  if (Fd socket = unix_socket_at(owner.socket, ::connect)) {
    auto stream = std::make_unique<Stream>(std::move(socket), kSlice, meanwhile);
    // Anybody may take the name of an agent that has gone.
    if (stream->peer().uid == geteuid()) return stream;
  }
  return owner.has_exited() ? nullptr : connect_over_tls(owner, meanwhile);
}

Fd Stream::listen(const std::string& abstract_name) {
  Fd socket = unix_socket_at(abstract_name, bind);
  if (!socket || ::listen(socket.get(), SOMAXCONN) != 0) fail_errno("listen on a Unix socket");
  return socket;
}

ucred Stream::peer() const {
  ucred peer{0, static_cast<uid_t>(-1), 0};
  socklen_t size = sizeof peer;
  getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

void Stream::secure(const std::string& secret, bool is_server) {
  static SSL_CTX* const kContext = make_tls_context();
  // The probes end the connection of a machine that has died.
  for (const auto [option, value] :
       {std::array{TCP_NODELAY, 1}, {TCP_KEEPIDLE, 10}, {TCP_KEEPINTVL, 5}, {TCP_KEEPCNT, 4}})
    setsockopt(socket_.get(), IPPROTO_TCP, option, &value, sizeof value);
  const int yes = 1;
  setsockopt(socket_.get(), SOL_SOCKET, SO_KEEPALIVE, &yes, sizeof yes);
  secret_ = secret;
  tls_ = {SSL_new(kContext), SSL_free};
  if (!tls_) fail(ErrorCode::system, "OpenSSL has no memory");
  // It trusts no authority, and the agent has no certificate: none can stand in for the secret.
  if (!is_server) SSL_set_verify(tls_.get(), SSL_VERIFY_PEER, nullptr);
  SSL_set_app_data(tls_.get(), &secret_);
  // Through memory, since OpenSSL's own writes would raise SIGPIPE.
  SSL_set_bio(tls_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  handshake_deadline_ = Clock::now() + kHandshakeWithin;
  set_timeouts(socket_.get(), kSlice);
  run_tls([&] { return is_server ? SSL_accept(tls_.get()) : SSL_connect(tls_.get()); });
  handshake_deadline_ = Time::max();
  if (is_server) set_timeouts(socket_.get(), {});
}

void Stream::wait_for_socket(const char* action) {
  // A Unix socket gives these only if the other end has not read all of our message.
  if (!tls_ && (errno == EPIPE || errno == ECONNRESET))
    throw Error(ErrorCode::unreachable, "the agent has ended", Error::Retry::later);
  if (errno != EAGAIN && errno != EINTR)
    fail_as_broken(fmt::format("cannot {}: {}", action, errno_text()));
  if (meanwhile_) meanwhile_();
}

void Stream::write_raw(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    count >= 0 ? bytes.remove_prefix(static_cast<std::size_t>(count)) : wait_for_socket("send");
  }
}

std::size_t Stream::read_raw(std::span<char> into) {
  for (;; wait_for_socket("receive")) {
    if (handshake_deadline_ != Time::max() && Clock::now() > handshake_deadline_)
      fail_as_broken("its handshake takes too long");
    const ssize_t count = recv(socket_.get(), into.data(), into.size(), 0);
    if (count == 0) fail_as_broken("the other end has closed it");
    if (count > 0) return static_cast<std::size_t>(count);
  }
}

int Stream::run_tls(const std::function<int()>& step) {
  for (std::string piece(2 * kPiece, '\0');;) {
    ERR_clear_error();
    const int result = step();
    if (result <= 0 && SSL_get_error(tls_.get(), result) != SSL_ERROR_WANT_READ) {
      ERR_clear_error();
      fail_as_broken("the other end does not have its secret");
    }
    for (int count = 0; (count = BIO_read(SSL_get_wbio(tls_.get()), piece.data(), 2 * kPiece)) > 0;)
      write_raw({piece.data(), static_cast<std::size_t>(count)});
    if (result > 0) return result;
    BIO_write(SSL_get_rbio(tls_.get()), piece.data(), static_cast<int>(read_raw(piece)));
  }
}

void Stream::write(std::string_view bytes) {
  if (!tls_) return write_raw(bytes);
  while (!bytes.empty()) {
    const auto size = static_cast<int>(std::min(bytes.size(), kPiece));
    bytes.remove_prefix(static_cast<std::size_t>(
        run_tls([&] { return SSL_write(tls_.get(), bytes.data(), size); })));
  }
}

void Stream::read(std::span<char> into) {
  const auto read_some = [this](std::span<char> room) {
    if (!tls_) return read_raw(room);
    const auto size = static_cast<int>(std::min(room.size(), kPiece));
    return static_cast<std::size_t>(
        run_tls([&] { return SSL_read(tls_.get(), room.data(), size); }));
  };
  while (!into.empty()) {
    if (unread_.empty() && into.size() >= buffer_.size()) {
      into = into.subspan(read_some(into));
      continue;
    }
    if (unread_.empty()) unread_ = {buffer_.data(), read_some(buffer_)};
    const std::size_t count = unread_.copy(into.data(), into.size());
    unread_.remove_prefix(count);
    into = into.subspan(count);
  }
}

void Stream::send(std::string_view message) {
  const std::string_view first = message.substr(0, kPiece);
  write(wire::encode(std::uint64_t{message.size()}).append(first));
  write(message.substr(first.size()));
}

std::string Stream::receive() {
  std::uint64_t size = 0;
  read({reinterpret_cast<char*>(&size), sizeof size});
  if (size > kLongestMessage) fail_as_broken("a message is too long");
  std::string message(size, '\0');
  read(message);
  return message;
}

std::optional<std::string_view> Stream::peek() {
  if (unread_.empty()) {
    const ssize_t count = recv(socket_.get(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    unread_ = {buffer_.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
  }
  constexpr std::size_t kHead = sizeof(std::uint64_t);
  if (unread_.size() < kHead || wire::decode<std::uint64_t>(unread_) != unread_.size() - kHead)
    return {};
  return unread_.substr(kHead);
}

bool Stream::has_closed(Duration wait) const {
  pollfd entry{socket_.get(), POLLRDHUP, 0};
  return poll_until({&entry, 1}, Clock::now() + wait);
}

}  // namespace fallow::agent
