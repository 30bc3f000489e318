#pragma once

#include <cstdint>

namespace fallow::test {

/// What a schedule did, so that a test can tell that it did enough.
struct Counts {
  unsigned admissions = 0;
  unsigned lost_messages = 0;
  unsigned manager_crashes = 0;
  unsigned node_crashes = 0;
  unsigned partitions = 0;
  unsigned grants_relearned = 0;
};

/// Runs the real Scheduler and the real Books through one random schedule of requests, crashes,
/// partitions and lost messages, then heals everything. Throws at the first broken invariant.
void simulate(std::uint64_t seed, Counts& counts);

}  // namespace fallow::test
