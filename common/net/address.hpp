#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace fallow {

/// An IPv4 or IPv6 address with a port.
class IpAddress {
 public:
  explicit IpAddress(const sockaddr* address);

  /// Reads a numeric address; never asks a name service.
  static std::optional<IpAddress> parse(const std::string& host, std::uint16_t port = 0);
  /// 127.0.0.1, or ::1 on a machine that has no IPv4 at all.
  static IpAddress loopback();
  /// An address of this machine, given as itself or as the name of its interface or RDMA device.
  static IpAddress local(const std::string& name);
  static std::vector<IpAddress> all_local();
  /// These two ask the name service, which may be slow.
  static std::vector<IpAddress> resolve_all(const std::string& host, std::uint16_t port = 0);
  /// One that there is a route to, and that is not loopback, if the name has such.
  static IpAddress resolve(const std::string& host);

  /// The address of this machine that packets to this one would leave from.
  [[nodiscard]] IpAddress source() const;

  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::uint16_t port() const;
  /// "192.0.2.1:80" or "[::1]:80".
  [[nodiscard]] std::string with_port(std::uint16_t port) const;
  [[nodiscard]] bool is_loopback() const;
  /// The interface of this machine that has this address; empty if none has.
  [[nodiscard]] std::string interface() const;

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const;

 private:
  [[nodiscard]] std::optional<IpAddress> route() const;

  sockaddr_storage storage_{};
};

/// Equal for two processes exactly when they can reach each other's abstract Unix sockets.
std::string host_identity();

std::string host_name();
/// Without its domain.
std::string short_host_name();

}  // namespace fallow
