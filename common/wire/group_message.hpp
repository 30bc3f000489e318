#pragma once

#include "common/wire/frame.hpp"

/// What crosses a link between two ranks. docs/protocol.md describes the exchanges.
namespace fallow::wire {

/// What the two ends of a collective's message must agree on.
struct CollectiveSignature {
  std::uint32_t signature = 0;  ///< The collective, its root, type and operator.
  std::uint64_t bytes = 0;

  bool operator==(const CollectiveSignature&) const = default;
};

/// One cache line that starts every frame. A small message is nothing more.
struct MessageHeader {
  enum class Kind : std::uint8_t {
    whole = 1,    ///< A message of `size` bytes, in `tiny`, or else in the body and in `more`.
    notice = 2,   ///< A larger one waits at the sender, as the Claim in `tiny`.
    taken = 3,    ///< Answers a notice: the receiver has fetched it.
    send_it = 4,  ///< Answers a notice: the receiver cannot.
    chunk = 5,    ///< The next `size` bytes of it.
    more = 6,     ///< The next `size` bytes of the last `whole`.
  };

  std::uint32_t stamp = 0;  ///< Belongs to the transport.
  Kind kind{};
  std::uint16_t consumed = 0;  ///< Belongs to the peer channel: its credits.
  std::int32_t tag = 0;        ///< Negative for a collective's.
  std::uint32_t signature = 0;
  std::uint64_t size = 0;
  std::uint64_t collective_bytes = 0;
  std::array<std::byte, kTinyBytes> tiny{};
};

static_assert(sizeof(MessageHeader) == kHeadBytes &&
              offsetof(MessageHeader, stamp) == offsetof(Head, stamp));

/// Names a large message at both ends.
struct Claim {
  Reference where;
  std::uint32_t is_reachable = 0;
  std::uint32_t sender = 0;  ///< The numbers of the two requests.
  std::uint32_t receiver = 0;
};

static_assert(sizeof(Claim) <= kTinyBytes);

}  // namespace fallow::wire
