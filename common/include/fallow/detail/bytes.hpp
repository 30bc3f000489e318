#pragma once

#if __cplusplus < 202002L
#error "fallow: this header needs C++20. Compile with -std=c++20"
#endif

#include <fallow/function.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <fallow/detail/borrowed_span.hpp>
#include <fallow/error.hpp>
#include <new>
#include <span>
#include <string>

/// Where typed values are written to, and read from.
namespace fallow::detail {

/// Inputs and replies start at a multiple of this.
inline constexpr std::size_t kAlignment = 16;

constexpr std::size_t aligned(std::size_t offset, std::size_t alignment) {
  const std::size_t unit = std::min(alignment, kAlignment);
  return (offset + unit - 1) & ~(unit - 1);
}

class Writer {
 public:
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  void put(const void* bytes, std::size_t count, std::size_t alignment = 1) {
    std::byte* place = claim(count, alignment);
    if (count > 0) std::memcpy(place, bytes, count);
  }

  std::byte* claim(std::size_t count, std::size_t alignment) {
    const std::size_t start = aligned(size_, alignment);
    if (start + count > room_.size()) room_ = grow(start + count);
    if (start > size_) std::memset(room_.data() + size_, 0, start - size_);
    size_ = start + count;
    return room_.data() + start;
  }

  /// Writes a remote span for memory that stays where it is. Only a caller can.
  virtual void lend(std::span<std::byte> /*bytes*/, bool /*is_writable*/) {}

  [[nodiscard]] std::span<std::byte> written() const { return room_.first(size_); }

 protected:
  explicit Writer(std::span<std::byte> room) : room_(room) {}
  ~Writer() = default;

  /// At least `size` bytes that start with what has been written.
  virtual std::span<std::byte> grow(std::size_t size) = 0;

 private:
  std::span<std::byte> room_;
  std::size_t size_ = 0;
};

class ReplyWriter final : public Writer {
 public:
  struct NoRoom {};

  explicit ReplyWriter(fallow_call* call) : Writer({}), call_(call) {}

  void finish() {
    if (asked_ != written().size()) fallow_reply(call_, written().size());
  }

 private:
  std::span<std::byte> grow(std::size_t size) override {
    // The caller's room may end before twice the size does.
    for (const std::size_t wanted : {std::max(size, 2 * asked_), size}) {
      if (void* room = fallow_reply(call_, wanted))
        return {static_cast<std::byte*>(room), asked_ = wanted};
    }
    throw NoRoom();  // NOLINT(hicpp-exception-baseclass): the user's code must not catch it.
  }

  fallow_call* call_;
  std::size_t asked_ = 0;
};

/// Writes into memory that it gets from `Reserve(size, kept)`.
template <class Reserve>
class GrowingWriter final : public Writer {
 public:
  explicit GrowingWriter(Reserve reserve) : Writer({}), reserve_(std::move(reserve)) {}

 private:
  std::span<std::byte> grow(std::size_t size) override {
    return reserve_(std::max({size, 2 * written().size(), kAlignment}), written().size());
  }

  Reserve reserve_;
};

template <class Write>
std::string encode(const Write& write) {
  std::string bytes;
  GrowingWriter out([&](std::size_t size, std::size_t /*kept*/) {
    bytes.resize(size);
    return std::as_writable_bytes(std::span(bytes));
  });
  write(out);
  bytes.resize(out.written().size());
  return bytes;
}

class Reader {
 public:
  /// `call` is null at the caller.
  Reader(std::span<const std::byte> bytes, fallow_call* call) : bytes_(bytes), call_(call) {}

  const std::byte* take(std::size_t count, std::size_t alignment = 1) {
    const std::size_t start = aligned(used_, alignment);
    if (start > bytes_.size() || count > bytes_.size() - start) refuse();
    used_ = start + count;
    return bytes_.data() + start;
  }

  [[nodiscard]] std::size_t left(std::size_t alignment = 1) const {
    return bytes_.size() - std::min(aligned(used_, alignment), bytes_.size());
  }

  void* borrow() {
    const std::byte* remote_span = take(kRemoteSpanBytes, 8);
    if (call_ == nullptr || call_->services->size <= offsetof(fallow_services, borrow))
      throw Error(ErrorCode::version_mismatch, "the node's Fallow is too old to pass spans");
    void* memory = call_->services->borrow(call_, remote_span);
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  }

  void finish() const {
    if (used_ != bytes_.size()) refuse();
  }

  [[noreturn, gnu::cold]] void refuse() const {
    throw Error(ErrorCode::invalid_argument,
                std::string(call_ == nullptr ? "a reply" : "an input") + " of " +
                    std::to_string(bytes_.size()) +
                    " bytes does not fit the signature. Give the caller and the function the same");
  }

 private:
  std::span<const std::byte> bytes_;
  fallow_call* call_;
  std::size_t used_ = 0;
};

}  // namespace fallow::detail
