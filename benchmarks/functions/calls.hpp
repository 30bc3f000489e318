#pragma once

#include <fallow/function.h>

#include <cstring>
#include <string>

#include "common/base/fail.hpp"
#include "common/base/mapping.hpp"

/// Bytes as text and as plain values, for both ends of the benchmark's calls.
namespace fallow::bench {

inline ByteView bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

template <class Value>
ByteSpan bytes_in(Value& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// The value that `bytes` start with.
template <class Value>
Value value_in(ByteView bytes) {
  Value value{};
  if (bytes.size() < sizeof value) fail(ErrorCode::protocol, "the input is too short");
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  return value;
}

inline ByteView input_of(const fallow_call* call) {
  return {static_cast<const std::byte*>(call->input), call->input_size};
}

inline std::string text_of(const fallow_call* call, std::size_t from = 0) {
  return {static_cast<const char*>(call->input) + from, call->input_size - from};
}

inline int reply_with(fallow_call* call, ByteView bytes) {
  void* room = fallow_reply(call, bytes.size());
  if (room == nullptr) return FALLOW_NO_ROOM;
  std::memcpy(room, bytes.data(), bytes.size());
  return 0;
}

}  // namespace fallow::bench
