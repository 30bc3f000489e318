#include "common/net/address.hpp"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/text.hpp"

namespace fallow {
namespace {

const sockaddr_in& as_v4(const sockaddr* any) { return *reinterpret_cast<const sockaddr_in*>(any); }

const sockaddr_in6& as_v6(const sockaddr* any) {
  return *reinterpret_cast<const sockaddr_in6*>(any);
}

socklen_t size_of(const sockaddr* address) {
  return address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

/// A link-local address means nothing to a peer without its own interface's name.
bool is_usable(const sockaddr* address) {
  if (address == nullptr) return false;
  return address->sa_family == AF_INET ||
         (address->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&as_v6(address).sin6_addr));
}

using Interfaces = Handle<ifaddrs, freeifaddrs>;

Interfaces list_interfaces() {
  ifaddrs* list = nullptr;
  check_system(getifaddrs(&list), "list the network interfaces");
  return Interfaces(list);
}

/// For a name such as mlx5_0: RoCE's Ethernet interface, or else InfiniBand's IPoIB one.
std::optional<std::string> interface_of_rdma_device(const std::string& name) {
  const std::filesystem::path device = "/sys/class/infiniband/" + name;
  if (name.find('/') != std::string::npos || if_nametoindex(name.c_str()) != 0) return {};
  if (std::string found; std::ifstream(device / "ports/1/gid_attrs/ndevs/0") >> found) return found;
  std::set<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(device / "device/net", absent))
    names.insert(entry.path().filename());
  return names.empty() ? std::nullopt : std::optional(*names.begin());
}

}  // namespace

IpAddress::IpAddress(const sockaddr* address) { std::memcpy(&storage_, address, size_of(address)); }

std::optional<IpAddress> IpAddress::parse(const std::string& host, std::uint16_t port) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return {};
  const Handle<addrinfo, freeaddrinfo> owner(found);
  return IpAddress(found->ai_addr);
}

IpAddress IpAddress::local(const std::string& name) {
  const std::string address_or_interface = interface_of_rdma_device(name).value_or(name);
  const auto numeric = parse(address_or_interface);
  if (numeric && numeric->is_loopback()) return *numeric;

  const Interfaces list = list_interfaces();
  std::optional<IpAddress> v6;
  std::vector<std::string> known;
  bool is_an_interface = false;
  for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
    is_an_interface = is_an_interface || address_or_interface == entry->ifa_name;
    if (!is_usable(entry->ifa_addr)) continue;
    const IpAddress address(entry->ifa_addr);
    if (numeric && numeric->host() == address.host()) return address;
    if (address_or_interface == entry->ifa_name) {
      if (entry->ifa_addr->sa_family == AF_INET) return address;
      if (!v6) v6 = address;
    }
    known.push_back(fmt::format("{} ({})", entry->ifa_name, address.host()));
  }
  if (v6) return *v6;
  if (is_an_interface) {
    fail(ErrorCode::invalid_argument,
         "the interface {} has no IPv4 address, and no IPv6 address beyond its link. Give it one, "
         "or choose from: {}",
         quote(address_or_interface), join(known, ", "));
  }
  fail(ErrorCode::invalid_argument,
       "{} is neither an address of this machine nor an interface that has one. Choose from: {}",
       quote(address_or_interface), join(known, ", "));
}

IpAddress IpAddress::loopback() {
  static const IpAddress kFound = [] {
    const IpAddress v4 = parse("127.0.0.1").value();
    const IpAddress v6 = parse("::1").value();
    return v4.route() || !v6.route() ? v4 : v6;
  }();
  return kFound;
}

std::vector<IpAddress> IpAddress::all_local() {
  std::vector<IpAddress> addresses;
  const Interfaces list = list_interfaces();
  for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
    if (is_usable(entry->ifa_addr) && (entry->ifa_flags & IFF_UP) != 0)
      addresses.emplace_back(entry->ifa_addr);
  }
  return addresses;
}

std::vector<IpAddress> IpAddress::resolve_all(const std::string& host, std::uint16_t port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
      failure != 0) {
    fail(ErrorCode::unreachable,
         "the name {} does not resolve ({}). Add it to DNS or /etc/hosts, or use its IP address",
         quote(host), gai_strerror(failure));
  }
  const Handle<addrinfo, freeaddrinfo> owner(found);
  std::vector<IpAddress> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next)
    addresses.emplace_back(entry->ai_addr);
  return addresses;
}

IpAddress IpAddress::resolve(const std::string& host) {
  const auto rank = [](const IpAddress& address) {
    return std::tuple(!address.route(), address.is_loopback(), address.get()->sa_family != AF_INET);
  };
  return std::ranges::min(resolve_all(host), {}, rank);
}

std::optional<IpAddress> IpAddress::route() const {
  // Connecting a datagram socket consults the routing table and sends nothing.
  const Fd probe(socket(storage_.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  IpAddress from = *this;
  socklen_t length = sizeof from.storage_;
  if (!probe || connect(probe.get(), get(), size()) != 0 ||
      getsockname(probe.get(), from.get(), &length) != 0)
    return {};
  return from;
}

IpAddress IpAddress::source() const {
  if (const auto from = route()) return *from;
  const int number = errno;
  fail_errno("find a route to " + host(), number);
}

std::string IpAddress::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(get(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::uint16_t IpAddress::port() const {
  return ntohs(storage_.ss_family == AF_INET ? as_v4(get()).sin_port : as_v6(get()).sin6_port);
}

std::string IpAddress::with_port(std::uint16_t port) const {
  return storage_.ss_family == AF_INET ? fmt::format("{}:{}", host(), port)
                                       : fmt::format("[{}]:{}", host(), port);
}

bool IpAddress::is_loopback() const {
  return storage_.ss_family == AF_INET ? ntohl(as_v4(get()).sin_addr.s_addr) >> 24 == 127
                                       : IN6_IS_ADDR_LOOPBACK(&as_v6(get()).sin6_addr);
}

std::string IpAddress::interface() const {
  const Interfaces list = list_interfaces();
  for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
    // An alias, such as ib0:1, is its interface's.
    if (is_usable(entry->ifa_addr) && IpAddress(entry->ifa_addr).host() == host())
      return split(entry->ifa_name, ':').front();
  }
  return "";
}

socklen_t IpAddress::size() const { return size_of(get()); }

std::string host_identity() {
  const Fd boot(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  struct stat network{};
  stat("/proc/self/ns/net", &network);
  const std::string kernel = boot ? read_all(boot.get(), 64, "the boot id") : host_name();
  return fmt::format("{}/{}", printable(trim(kernel)), network.st_ino);
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string short_host_name() { return split(host_name(), '.').front(); }

}  // namespace fallow
