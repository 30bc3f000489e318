#include "tests/unit/manager/simulation.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(SchedulerSimulation, TheInvariantsHoldAtEveryStepOfThousandsOfSchedules) {
  constexpr unsigned kSchedules = FALLOW_SCHEDULES;
  Counts counts;
  for (std::uint64_t seed = 1; seed <= kSchedules; ++seed)
    ASSERT_NO_THROW(simulate(seed, counts)) << "seed " << seed;
  for (const unsigned count : {counts.admissions, counts.lost_messages, counts.manager_crashes,
                               counts.node_crashes, counts.partitions, counts.grants_relearned}) {
    EXPECT_GT(count, kSchedules);
  }
}

}  // namespace
}  // namespace fallow::test
