#include "manager/slurm/pilot_autoscaler.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using manager::slurm::Fleet;

class FleetTest : public testing::Test {
 protected:
  /// Submits all that it is told to, and returns how many that was.
  unsigned submit_for(unsigned workers) {
    unsigned count = 0;
    for (; fleet.review({{{}, workers}}, {}, now).submit; ++count)
      fleet.on_submitted(++last_job, now);
    return count;
  }

  Fleet fleet{{.most = {3, 4, 4 * kGiB}}};
  Time now = Time() + 1000h;
  node::JobId last_job = 0;
};

TEST_F(FleetTest, ItSubmitsWhatIsMissingUpToTheLimit) {
  EXPECT_FALSE(fleet.review({}, {}, now).submit);
  EXPECT_EQ(submit_for(5), 2U);
  EXPECT_EQ(submit_for(8), 0U);
  EXPECT_EQ(submit_for(100), 1U);
}

TEST_F(FleetTest, EachFailureDoublesThePauseUntilAPilotLends) {
  for (const Duration pause : {2s, 4s, 8s, 16s, 32s, 64s, 128s, 256s, 300s, 300s}) {
    ASSERT_TRUE(fleet.review({{{}, 1}}, {}, now).submit);
    fleet.on_submit_failed("no such account", now);
    EXPECT_FALSE(fleet.review({{{}, 1}}, {}, now + pause - 1ms).submit);
    now += pause;
  }
  EXPECT_THAT(fleet.note(), HasSubstr("no such account. Each pilot asks for 4 cores and 4 GiB"));
  fleet.on_registered(9, now);
  EXPECT_EQ(fleet.note(), "");
  fleet.on_failure("again", now);
  EXPECT_TRUE(fleet.review({{{}, 1}}, {}, now + 2s).submit);
}

TEST_F(FleetTest, OnlyAPilotThatNobodyUsesOrWaitsForIsLetGo) {
  submit_for(12);
  fleet.on_registered(1, now);
  fleet.on_registered(2, now);
  EXPECT_TRUE(fleet.review({{{}, 4}}, {}, now += 1h).cancel.empty());
  EXPECT_TRUE(fleet.review({}, {1}, now + 119s).cancel.empty());
  EXPECT_THAT(fleet.review({}, {1}, now + 120s).cancel, ElementsAre(2, 3));
}

TEST_F(FleetTest, APilotRetiresOnceBeforeItsTimeLimitAndGoesWhenItsWorkersHave) {
  submit_for(1);
  fleet.on_registered(1, now);
  fleet.on_queue({{1, {.ends = now + 1h}}}, now, now);
  EXPECT_TRUE(fleet.review({}, {1}, now + 57min).retire.empty());
  EXPECT_EQ(fleet.review({}, {1}, now + 58min).retire.at(1), 2min);
  const Fleet::Moves later = fleet.review({}, {1}, now + 59min);
  EXPECT_TRUE(later.retire.empty() && later.cancel.empty());
  EXPECT_THAT(fleet.review({}, {}, now + 59min).cancel, ElementsAre(1));
}

TEST_F(FleetTest, APilotThatLosesItsConnectionHasAMinuteToComeBack) {
  submit_for(8);
  for (const node::JobId job : {1U, 2U}) {
    fleet.on_registered(job, now);
    fleet.on_left(job, now);
  }
  EXPECT_TRUE(fleet.review({}, {}, now += 59s).cancel.empty());
  fleet.on_registered(1, now);
  EXPECT_THAT(fleet.review({}, {1}, now + 1s).cancel, ElementsAre(2));
}

TEST_F(FleetTest, TheQueueCorrectsWhatCommandsSeemedToDo) {
  submit_for(1);
  EXPECT_TRUE(fleet.on_queue({}, now - 1s, now).empty()) << "that listing is older than the job";
  EXPECT_THAT(fleet.on_queue({{8, {}}}, now, now), ElementsAre(1));
  EXPECT_EQ(submit_for(1), 0U) << "an sbatch that timed out got through";
  EXPECT_THAT(fleet.review({}, {}, now += 1h).cancel, ElementsAre(8));
  fleet.on_queue({{8, {}}}, now, now);
  EXPECT_THAT(fleet.review({}, {}, now).cancel, ElementsAre(8));
}

}  // namespace
}  // namespace fallow::test
