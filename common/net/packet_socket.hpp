#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/fd.hpp"

namespace fallow {

struct Packet {
  std::string data;
  std::vector<Fd> fds;
};

/// A Unix socket that carries whole messages and descriptors. It never blocks.
class PacketSocket {
 public:
  /// A longer message travels in a memfd, so that a peer that does not read cannot stall us.
  static constexpr std::size_t kLongestInline = std::size_t{32} * 1024;

  PacketSocket() = default;
  explicit PacketSocket(Fd fd) : fd_(std::move(fd)) {}

  static std::pair<PacketSocket, PacketSocket> pair();
  /// Names are in the abstract namespace, so nothing is left in the file system.
  /// A name is abstract, unless it starts with a slash.
  static Fd listen(const std::string& name);
  static PacketSocket connect(const std::string& name);

  enum class Sent { done, full, closed };
  [[nodiscard]] Sent try_send(std::string_view data, std::span<const int> fds = {}) const;
  /// Waits for room. Returns false if the peer has gone.
  bool send(std::string_view data, std::span<const int> fds = {}) const;

  /// Returns nothing if no message has come; `closed()` then says whether one still can.
  /// Keep the default `limit` for a peer that is not trusted: its descriptors are then never read.
  std::optional<Packet> try_receive(std::size_t limit = kLongestInline);
  std::optional<Packet> receive(Time deadline, std::size_t limit = kLongestInline);

  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  Fd fd_;
  bool closed_ = false;
};

}  // namespace fallow
