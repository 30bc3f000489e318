#pragma once

#include <cstdint>
#include <cstring>

#include "common/base/fail.hpp"
#include "common/base/mapping.hpp"

/// What the two ends do with the bytes. Fallow and every baseline use this same code.
namespace fallow::bench {

struct CallSizes {
  std::size_t request_bytes = 8;
  std::size_t reply_bytes = 8;
  /// The caller writes every byte of the request, the callee copies it, and the caller reads every
  /// byte of the reply. Otherwise nobody touches them.
  bool touches_all = false;
  /// How many requests may be out at once.
  std::size_t window = 1;

  static CallSizes of(std::size_t bytes, bool touches_all) { return {bytes, bytes, touches_all}; }
};

inline constexpr std::size_t kWidestWindow = 16;

inline void write_request(ByteSpan request, std::uint8_t stamp) {
  std::memset(request.data(), stamp, request.size());
}

inline void write_reply(ByteView request, ByteSpan reply) {
  std::memcpy(reply.data(), request.data(), request.size());
}

inline void read_reply(ByteView reply, std::uint8_t stamp) {
  if (reply[0] != std::byte{stamp} ||
      std::memcmp(reply.data(), reply.data() + 1, reply.size() - 1) != 0)
    fail(ErrorCode::protocol, "a reply of {} bytes came back wrong", reply.size());
}

}  // namespace fallow::bench
