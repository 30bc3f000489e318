#pragma once

#include <string>
#include <vector>

#include "common/base/mapping.hpp"

/// Tasks after those of the SeBS suite. The benchmark and its workers link the same object code.
namespace fallow::bench {

using Blob = std::vector<std::byte>;

struct Workload {
  const char* name;  ///< Also its function's.
  /// The same on every machine.
  Blob (*make_input)();
  /// No reply is longer.
  std::size_t (*room_for)(ByteView input);
  /// Returns the size of the reply.
  std::size_t (*run)(ByteView input, ByteSpan reply);
  /// Whether the reply is right, judged by other means than `run`'s.
  bool (*is_right)(ByteView input, ByteView reply);
};

extern const Workload kThumbnail;
extern const Workload kCompression;
extern const Workload kPageRank;
extern const Workload kSearch;
extern const Workload kBlackScholes;

/// Black-Scholes takes any number of options.
inline constexpr std::size_t kOptionBytes = 5 * sizeof(double);
inline constexpr std::size_t kPriceBytes = 2 * sizeof(double);

std::string jpeg_version();
std::string deflate_version();

/// Inputs and replies are aligned for any value.
template <class Value>
std::span<const Value> values_in(ByteView bytes) {
  return {reinterpret_cast<const Value*>(bytes.data()), bytes.size() / sizeof(Value)};
}

template <class Value>
std::span<Value> room_in(ByteSpan bytes, std::size_t count) {
  return {reinterpret_cast<Value*>(bytes.data()), count};
}

template <class Value>
Blob blob_of(const std::vector<Value>& values) {
  const ByteView bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

}  // namespace fallow::bench
