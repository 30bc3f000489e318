#pragma once

#include <cstddef>
#include <span>

namespace fallow::detail {

/// What the library writes into a call's input, so that the worker can find a borrowed span.
inline constexpr std::size_t kRemoteSpanBytes = 32;

/// The caller's memory behind a span that is one of a call's arguments.
struct BorrowedSpan {
  std::span<std::byte> bytes;
  std::size_t remote_span_at = 0;
  bool is_writable = false;
};

}  // namespace fallow::detail
