#pragma once

#include <cstddef>
#include <span>

namespace fallow::detail {

/// What the library writes into a call's input, so that the worker can find a loan.
inline constexpr std::size_t kTicketBytes = 32;

/// The caller's memory behind a span that is one of a call's arguments.
struct Loan {
  std::span<std::byte> bytes;
  std::size_t ticket_at = 0;
  bool is_writable = false;
};

}  // namespace fallow::detail
