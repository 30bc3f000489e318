#include "tests/unit/manager/simulation.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(LedgerSimulation, TheInvariantsHoldAtEveryStepOfThousandsOfSchedules) {
  constexpr unsigned kSchedules = FALLOW_SCHEDULES;
  Tally tally;
  for (std::uint64_t seed = 1; seed <= kSchedules; ++seed)
    ASSERT_NO_THROW(simulate(seed, tally)) << "seed " << seed;
  for (const unsigned count : {tally.admissions, tally.lost_messages, tally.manager_crashes,
                               tally.node_crashes, tally.partitions, tally.grants_relearned}) {
    EXPECT_GT(count, kSchedules);
  }
}

}  // namespace
}  // namespace fallow::test
