#pragma once

#include <fallow/lease.hpp>

namespace fallow {

namespace detail {
class MemoryState;
}

/// Later releases add members only at the end.
struct MemoryOptions {
  /// In bytes.
  std::uint64_t size = 0;
  /// How many equal pieces to cut it into. Each is on one node, and they are spread.
  int parts = 1;
  /// What each part's store is leased besides, for itself and for its links over a network.
  std::uint64_t headroom = std::uint64_t{128} << 20;
  // As in LeaseOptions.
  std::chrono::nanoseconds time_limit{};
  std::chrono::nanoseconds wait = std::chrono::seconds(60);
  std::string transport = "auto";
  std::string account{};
  std::string partition{};
  std::vector<std::string> nodes{};
  std::vector<std::string> exclude{};
};

/// Memory that is leased without cores. It starts as zeros. Any number of threads may use it.
class FALLOW_API Memory {
 public:
  Memory(Memory&& other) noexcept = default;
  Memory& operator=(Memory&& other) noexcept;
  ~Memory();

  [[nodiscard]] std::uint64_t size() const;

  /// Once any part has gone, both throw why: `reclaimed`, `lease_ended` or `node_lost`.
  void read(std::uint64_t offset, std::span<std::byte> into) const;
  /// Returns once the bytes are there, for any later read to see.
  void write(std::uint64_t offset, std::span<const std::byte> from) const;
  /// The same for a range of plain values. The offset is still in bytes.
  template <std::ranges::contiguous_range Range>
    requires std::is_trivially_copyable_v<std::ranges::range_value_t<Range>>
  void read(std::uint64_t offset, Range&& into) const {
    read(offset, std::span<std::byte>(std::as_writable_bytes(std::span(into))));
  }
  template <std::ranges::contiguous_range Range>
    requires std::is_trivially_copyable_v<std::ranges::range_value_t<Range>>
  void write(std::uint64_t offset, const Range& from) const {
    write(offset, std::span<const std::byte>(std::as_bytes(std::span(from))));
  }
  /// Memory here that an RDMA device reaches without a copy, and is told of only once.
  [[nodiscard]] Buffer buffer(std::size_t size) const;

  /// Waits for the site to say that it will take the memory back, and gives the time that is left:
  /// 0 if it has gone already. Nothing if `limit` passes first.
  [[nodiscard]] std::optional<std::chrono::nanoseconds> wait_for_notice(
      std::chrono::nanoseconds limit = std::chrono::nanoseconds::max()) const;

  /// The worker that serves each part, in order.
  [[nodiscard]] std::vector<WorkerInfo> stores() const;
  // As a Lease's.
  [[nodiscard]] std::string id() const;
  [[nodiscard]] std::chrono::nanoseconds time_left() const;
  void extend(std::chrono::nanoseconds more) const;
  void release() noexcept;

 private:
  friend class Lease;
  friend struct detail::LeaseAccess;
  explicit Memory(std::shared_ptr<detail::MemoryState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::MemoryState> state_;
};

}  // namespace fallow
