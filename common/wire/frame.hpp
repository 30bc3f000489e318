#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/base/fail.hpp"

/// What crosses a channel. docs/protocol.md describes the exchanges.
namespace fallow::wire {

/// The protocol between Fallow's own programs. Both ends must have the same.
inline constexpr std::uint32_t kVersion = 2;

inline constexpr std::size_t kSecretBytes = 32;

/// Client memory as a worker reaches it: an offset into the lease's memfd, or an RDMA address.
struct Reference {
  std::uint64_t address = 0;
  std::uint64_t key = 0;
};

/// Stands in a call's input for memory that the caller lends to the function.
struct RemoteSpan {
  Reference where;
  std::uint64_t size = 0;
  std::uint32_t number = 0;
  std::uint16_t is_reachable = 0;  ///< If not, it goes through the window.
  std::uint16_t is_writable = 0;
};

enum class Kind : std::uint8_t {
  // From the client.
  call = 1,
  room = 2,    ///< Answers want_room: a Reference to `size` bytes.
  stream = 3,  ///< Answers want_room or reply_chunk: send the reply through the window.
  input_chunk = 4,
  no_room = 5,  ///< Answers want_room: the client has no memory for it.
  probe = 6,    ///< Asks whether a shared worker is free. It is numbered as a call is.
  // From the worker, ending a call.
  done = 16,
  failed = 17,     ///< The function returned `status`; the payload is its message.
  threw = 18,      ///< The payload is the exception's message, and `status` its standard type.
  too_large = 19,  ///< The function wanted `capacity` bytes.
  no_memory = 20,  ///< The payload says for what.
  skipped = 21,    ///< The call was recalled, and did not run; or a probe found the worker busy.
  stopped = 22,    ///< Its group, or the attached memory, failed it with the ErrorCode in `status`.
  promised = 23,   ///< Answers a probe: for a moment the worker waits for this client alone.
  batch_done = 24,  ///< The payload has the results of a batch's first items, or of all.
  // From the worker, during a call.
  want_input = 32,
  want_room = 33,
  reply_chunk = 34,
  want_borrowed_span =
      35,  ///< Asks for borrowed span number `capacity`, from offset `size`, as input_chunks.
  return_borrowed_span = 36,  ///< Borrowed span number `capacity` follows, as reply_chunks.
  reply_payload = 37,  ///< Over TCP: the whole reply is this frame's payload, and `done` follows.
  results = 38,  ///< The results of a batch so far. The call ends as that of the next item alone.
  find_checkpoint = 39,  ///< Of section `capacity`. The answer has its size.
  /// For the next bytes of it: `capacity` in all, of which `size` have come.
  want_checkpoint = 40,
  begin_checkpoint = 41,    ///< `size` bytes follow, as reply_chunks or checkpoint_payloads.
  checkpoint_payload = 42,  ///< Over TCP.
  /// Keeps it, at the CheckpointPlace in `capacity`. The answer's size is a worker's lifetime.
  commit_checkpoint = 43,
};

/// Which of a call's checkpoints one replaces.
struct CheckpointPlace {
  /// No checkpoint: a StateOperation is saved here, and its StateReply is found here later.
  static constexpr std::uint32_t kState = UINT32_MAX;

  std::uint32_t section = 0;
  bool drops_later = false;

  [[nodiscard]] std::uint64_t packed() const { return section | std::uint64_t{drops_later} << 32; }
  static CheckpointPlace unpack(std::uint64_t word) {
    return {static_cast<std::uint32_t>(word), word >> 32 != 0};
  }
};

enum Flags : std::uint8_t {
  kInBody = 1,       ///< The payload is in the slot's body. With no such flag it is in `tiny`.
  kByReference = 2,  ///< The payload is in client memory.
  kStreamed = 4,     ///< The payload goes through the window, or over TCP follows a frame.
  kHasRoom = 8,      ///< call: the reply may go to a Reference. want_room: the worker can use one.
  kTimed = 16,       ///< call: report how long the function took.
  kStay = 32,        ///< call: the next call comes in this same slot, whose cache line is warm.
  kOfGroup = 64,     ///< call: one of a group call. The head has its GroupPosition.
  kBatch = 128,      ///< call: the input is a prefix and several items, as in batch.hpp.
};

/// call: the input is in the window's body already.
inline constexpr std::uint8_t kInWindow = kInBody | kStreamed;

inline constexpr std::size_t kTinyBytes = 32;

/// One cache line that starts every frame. A small call and its reply are nothing more.
struct alignas(16) Head {
  std::uint32_t stamp = 0;  ///< Belongs to the transport.
  std::uint16_t function = 0;
  Kind kind{};
  std::uint8_t flags = 0;
  std::int32_t status = 0;
  std::uint32_t elapsed_ns = 0;
  std::uint64_t size = 0;
  std::uint64_t capacity = 0;
  /// A short payload, or two References: to the input, then to room for the reply.
  std::array<std::byte, kTinyBytes> tiny{};

  [[nodiscard]] bool has(Flags flag) const { return (flags & flag) != 0; }
  void open(std::uint16_t new_function, Kind new_kind, std::uint8_t new_flags) {
    function = new_function;
    kind = new_kind;
    flags = new_flags;
  }
};

inline constexpr std::size_t kHeadBytes = 64;
static_assert(sizeof(Head) == kHeadBytes && offsetof(Head, tiny) % 16 == 0);

/// Where in `tiny` each Reference goes. Beside `room` there is space for a 16-byte input.
enum class ReferenceOffset : std::size_t { input = 0, room = sizeof(Reference) };

inline void put_reference(Head& head, ReferenceOffset place, const Reference& reference) {
  std::memcpy(&head.tiny[static_cast<std::size_t>(place)], &reference, sizeof reference);
}

inline Reference get_reference(const Head& head, ReferenceOffset place) {
  Reference reference;
  std::memcpy(static_cast<void*>(&reference), &head.tiny[static_cast<std::size_t>(place)],
              sizeof reference);
  return reference;
}

/// A call's place in a group call.
struct GroupPosition {
  std::uint32_t epoch = 0;  ///< 0 for a call that is by itself.
  std::uint16_t rank = 0;
  std::uint16_t size = 1;
};

/// It takes the two fields that only a reply has other use for.
inline void put_position(Head& head, const GroupPosition& position) {
  head.status = position.rank | position.size << 16;
  head.elapsed_ns = position.epoch;
}

inline GroupPosition get_position(const Head& head) {
  return {head.elapsed_ns, static_cast<std::uint16_t>(head.status),
          static_cast<std::uint16_t>(head.status >> 16)};
}

/// Checks something in a frame from the other end.
inline void require(bool condition, const char* what) {
  if (!condition) [[unlikely]] {
    fail(ErrorCode::protocol, "the other end of the channel sent {}", what);
  }
}

/// The longest input that `tiny` holds in a call with these flags.
constexpr std::size_t tiny_input_bytes(std::uint8_t flags) {
  return (flags & kHasRoom) != 0 ? sizeof(Reference) : kTinyBytes;
}

template <std::size_t kWidth>
[[gnu::always_inline]] inline void copy_both_ends(std::byte* to, const std::byte* from,
                                                  std::size_t size) {
  std::memcpy(to, from, kWidth);
  std::memcpy(to + size - kWidth, from + size - kWidth, kWidth);
}

/// Copies without the call and the size dispatch of memcpy. Returns false if it is past kTinyBytes.
[[gnu::always_inline]] inline bool copy_tiny(std::byte* to, const std::byte* from,
                                             std::size_t size) {
  if (size - 8 <= 8) [[likely]] {
    copy_both_ends<8>(to, from, size);
  } else if (size > kTinyBytes) {
    return false;
  } else if (size >= 16) {
    copy_both_ends<16>(to, from, size);
  } else if (size >= 4) {
    copy_both_ends<4>(to, from, size);
  } else if (size >= 2) {
    copy_both_ends<2>(to, from, size);
  } else if (size == 1) {
    *to = *from;
  }
  return true;
}

}  // namespace fallow::wire
