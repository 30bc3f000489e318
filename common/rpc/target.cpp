#include "common/rpc/target.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>

#include "common/base/fail.hpp"
#include "common/base/locations.hpp"
#include "common/base/text.hpp"
#include "common/base/users.hpp"
#include "common/net/address.hpp"

namespace fallow::rpc {
namespace {

constexpr std::string_view kUnix = "unix:";
constexpr std::string_view kAbstract = "unix-abstract:";

struct HostAndPort {
  std::string host;
  std::uint16_t port = kDefaultPort;
};

std::optional<HostAndPort> split_port(const std::string& text, std::uint16_t usual = kDefaultPort) {
  // The resolver would take a bare number, such as a port, for an address.
  if (text.find_first_not_of("0123456789") == std::string::npos) return {};
  if (IpAddress::parse(text)) return HostAndPort{text, usual};
  HostAndPort result{text, usual};
  if (const std::size_t colon = text.rfind(':'); colon != std::string::npos && text.back() != ']') {
    const char* end = text.data() + text.size();
    const auto read = std::from_chars(&text[colon + 1], end, result.port);
    if (read.ec != std::errc() || read.ptr != end) return {};
    result.host.resize(colon);
  }
  std::string& host = result.host;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const bool is_name =
      !host.empty() &&
      lower(host).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == std::string::npos;
  if (!is_name && !IpAddress::parse(host)) return {};
  return result;
}

bool is_own_name(const std::string& host) {
  // Not head.mgmt: such a name is chosen to keep a port off the other networks.
  return (lower(host) == lower(host_name()) || lower(host) == lower(short_host_name())) &&
         !host.starts_with("localhost");
}

/// 0, or errno.
int try_to_bind(const IpAddress& address) {
  const Fd probe(socket(address.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return probe && bind(probe.get(), address.get(), address.size()) == 0 ? 0 : errno;
}

[[noreturn]] void refuse_to_listen(const std::string& target, std::string_view problem) {
  fail(ErrorCode::system, "cannot listen at {}: {}", printable(target), problem);
}

}  // namespace

std::string parse_target(const std::string& text, std::uint16_t usual_port) {
  std::string target(trim(text));
  if (target.starts_with('/') || target.starts_with("~/")) target.insert(0, kUnix);
  if (target.starts_with(kAbstract)) return target;
  if (target.starts_with(kUnix) && target.size() > kUnix.size()) {
    const std::string path =
        std::filesystem::absolute(expand_home(target.substr(kUnix.size()))).lexically_normal();
    // gRPC reads the target as a URI when it connects, but not when it listens.
    if (path.size() >= sizeof sockaddr_un::sun_path ||
        path.find_first_of("%?#") != std::string::npos) {
      fail(ErrorCode::invalid_argument,
           "{} cannot name a socket: use a path of at most {} bytes without %, ? or #", quote(path),
           sizeof sockaddr_un::sun_path - 1);
    }
    return std::string(kUnix) + path;
  }
  const auto parts = split_port(target, usual_port);
  if (!parts) {
    fail(ErrorCode::invalid_argument, "{} is not an address: write HOST, HOST:PORT or unix:PATH",
         quote(text));
  }
  const auto numeric = IpAddress::parse(parts->host);
  return numeric ? numeric->with_port(parts->port) : fmt::format("{}:{}", parts->host, parts->port);
}

bool is_local(const std::string& target) {
  if (target.starts_with(kUnix) || target.starts_with(kAbstract)) return true;
  const auto parts = split_port(target);
  const auto numeric = parts ? IpAddress::parse(parts->host) : std::nullopt;
  return numeric ? numeric->is_loopback() : parts && parts->host == "localhost";
}

std::string reachable_form(const std::string& target) {
  const auto parts = split_port(target);
  const bool is_any = parts && (parts->host == "0.0.0.0" || parts->host == "::");
  return is_any ? fmt::format("{}:{}", host_name(), parts->port) : target;
}

IpAddress address_towards(const std::string& target) {
  if (is_local(target)) return IpAddress::loopback();
  return IpAddress::resolve(split_port(target).value().host).source();
}

BindAddress find_bind_address(const std::string& target) {
  const auto parts = target.starts_with(kUnix) ? std::nullopt : split_port(target);
  if (!parts || target.starts_with(kAbstract) || IpAddress::parse(parts->host)) return {target};
  const bool is_own = is_own_name(parts->host);
  std::string problem = "does not resolve";
  try {
    const IpAddress address = IpAddress::resolve(parts->host);
    if (!is_own || !address.is_loopback()) return {target};
    problem = "resolves to " + address.host();
  } catch (const Error& error) {
    if (!is_own) refuse_to_listen(target, error.what());
  }
  const bool has_v6 = try_to_bind(IpAddress::parse("::").value()) == 0;
  return {fmt::format("{}:{}", has_v6 ? "[::]" : "0.0.0.0", parts->port),
          fmt::format("this machine's name, {}, {} here, so it listens on every address",
                      quote(parts->host), problem)};
}

std::vector<IpAddress> addresses_of(const std::string& target) {
  if (target.starts_with(kUnix) || target.starts_with(kAbstract)) return {};
  const HostAndPort parts = split_port(target).value();
  return IpAddress::resolve_all(parts.host, parts.port);
}

TargetClaim::TargetClaim(const std::string& target, bool is_public) : is_public_(is_public) {
  if (target.starts_with(kAbstract)) return;
  if (target.starts_with(kUnix)) {
    claim_path(target.substr(kUnix.size()));
    return;
  }
  // A name may also have addresses that are not this machine's.
  std::optional<int> failure;
  for (const IpAddress& address : addresses_of(target)) {
    const int number = try_to_bind(address);
    if (number == EADDRINUSE) {
      refuse_to_listen(target, fmt::format("the port is taken, by the program that `ss -ltnp "
                                           "sport = {}` names. Stop that, or choose another port",
                                           address.port()));
    }
    if (failure != 0) failure = number;
  }
  if (failure == EADDRNOTAVAIL)
    refuse_to_listen(target, "that is not an address of this machine. `ip address` lists them");
  if (failure.value_or(0) != 0)
    refuse_to_listen(target, errno_text(*failure) + ". Choose another address or port");
}

void TargetClaim::claim_path(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  struct stat status{};
  const mode_t mode = is_public_ ? 0755 : 0700;
  if (mkdir(folder.c_str(), mode) == 0) chmod(folder.c_str(), mode);
  if (stat(folder.c_str(), &status) != 0) {
    refuse_to_listen(path, "cannot make its folder. Choose a place where you may write");
  }
  // Its owner could swap the socket for another, and keep everybody out.
  if (status.st_uid != geteuid() && status.st_uid != 0) {
    refuse_to_listen(path,
                     "its folder belongs to " + user_name(status.st_uid) + ". Choose another");
  }
  if (lstat(path.c_str(), &status) == 0 && !S_ISSOCK(status.st_mode)) {
    refuse_to_listen(path, "a file of that name exists. Choose another");
  }
  const std::string lock_path = path + ".lock";
  lock_.reset(
      open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  if (!lock_) refuse_to_listen(path, errno_text());
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    refuse_to_listen(path, "another daemon is listening there. Stop it, or choose another address");
  }
  socket_path_ = path;
}

void TargetClaim::share() const {
  if (is_public_ && !socket_path_.empty()) chmod(socket_path_.c_str(), 0666);
}

TargetClaim::~TargetClaim() {
  if (!socket_path_.empty()) unlink((socket_path_ + ".lock").c_str());
}

}  // namespace fallow::rpc
