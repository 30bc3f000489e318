// The functions that are timed. They need no library, as a user's need not.
#include <fallow/function.h>

#include <chrono>
#include <cstring>
#include <thread>

#include "benchmarks/functions/churn.hpp"

/// Copies 8 bytes.
FALLOW_FUNCTION(echo) {
  void* room = fallow_reply(call, 8);
  if (room == nullptr || call->input_size != 8)
    return fallow_fail(call, "it takes and gives 8 bytes");
  std::memcpy(room, call->input, 8);
  return 0;
}

/// Replies with as many bytes as it got, and touches none.
FALLOW_FUNCTION(nothing) {
  return fallow_reply(call, call->input_size) != nullptr ? 0 : FALLOW_NO_ROOM;
}

/// The same, but it reads and writes them all.
FALLOW_FUNCTION(copy) {
  void* room = fallow_reply(call, call->input_size);
  if (room == nullptr) return FALLOW_NO_ROOM;
  std::memcpy(room, call->input, call->input_size);
  return 0;
}

/// The same, but it reads and writes the first.
FALLOW_FUNCTION(touch) {
  auto* room = static_cast<char*>(fallow_reply(call, call->input_size));
  if (room == nullptr || call->input_size == 0)
    return fallow_fail(call, "it needs a byte each way");
  *room = *static_cast<const char*>(call->input);
  return 0;
}

/// Replies with the size of its input.
FALLOW_FUNCTION(swallow) {
  const std::uint64_t size = call->input_size;
  void* room = fallow_reply(call, sizeof size);
  if (room == nullptr) return FALLOW_NO_ROOM;
  std::memcpy(room, &size, sizeof size);
  return 0;
}

/// Takes the nanoseconds.
FALLOW_FUNCTION(nap) {
  std::int64_t length = 0;
  if (call->input_size != sizeof length) return fallow_fail(call, "it takes 8 bytes");
  std::memcpy(&length, call->input, sizeof length);
  std::this_thread::sleep_for(std::chrono::nanoseconds(length));
  return 0;
}

/// Takes the number of rounds.
FALLOW_FUNCTION(churn) {
  const auto start = std::chrono::steady_clock::now();
  std::uint64_t rounds = 0;
  fallow::bench::Churned result;
  void* room = fallow_reply(call, sizeof result);
  if (room == nullptr || call->input_size != sizeof rounds)
    return fallow_fail(call, "it takes 8 bytes");
  std::memcpy(&rounds, call->input, sizeof rounds);
  result.state = fallow::bench::churn(rounds);
  result.nanoseconds = (std::chrono::steady_clock::now() - start).count();
  std::memcpy(room, &result, sizeof result);
  return 0;
}
