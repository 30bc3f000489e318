#pragma once

#include <cstdint>

namespace fallow::bench {

/// Arithmetic that takes a time in proportion to `rounds`, and touches no memory.
[[gnu::noinline]] inline std::uint64_t churn(std::uint64_t rounds) {
  std::uint64_t state = rounds | 1;
  for (; rounds > 0; --rounds) {
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
  }
  return state;
}

struct Churned {
  std::uint64_t state = 0;
  std::int64_t nanoseconds = 0;  ///< In the function.
};

}  // namespace fallow::bench
