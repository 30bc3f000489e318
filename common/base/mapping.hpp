#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>

namespace fallow {

using ByteView = std::span<const std::byte>;
using ByteSpan = std::span<std::byte>;

inline bool overlap(ByteView one, ByteView other) {
  const std::less<> before;
  return before(one.data(), other.data() + other.size()) &&
         before(other.data(), one.data() + one.size());
}

/// From constant bytes, libstdc++'s std::ranges::copy moves one byte at a time.
inline void copy_bytes(ByteView from, std::byte* to) { std::copy_n(from.data(), from.size(), to); }

std::size_t page_size();

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

/// Fills what it can of a memfd's new range with huge pages, which by default a memfd never gets.
/// `mapped` is that range, in a `Mapping::shared`. Before Linux 6.1 it leaves the pages small.
void use_huge_pages(int fd, std::size_t offset, ByteSpan mapped);

/// Owns a range of mapped memory. Pages cost nothing until they are touched.
class Mapping {
 public:
  /// What is written to a `snapshot`, after `mprotect`, is this mapping's alone.
  enum class Access { read, write, snapshot };

  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  static Mapping anonymous(std::size_t size);
  /// For memory that will be filled from its start: large ranges ask for huge pages.
  static Mapping for_payload(std::size_t size);
  static Mapping shared(int fd, std::size_t offset, std::size_t size, Access access);

  /// Makes the last `size` bytes fault.
  void guard_end(std::size_t size) const;

  [[nodiscard]] std::byte* data() const { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] ByteSpan bytes() const { return bytes_; }

 private:
  Mapping(std::size_t size, int protection, int flags, int fd, std::size_t offset,
          std::byte* place = nullptr);

  ByteSpan bytes_;
};

}  // namespace fallow
