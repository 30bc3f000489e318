#include "manager/slurm/pilot_autoscaler.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using manager::slurm::PilotAutoscaler;

class PilotAutoscalerTest : public testing::Test {
 protected:
  /// Submits all that it is told to, and returns how many that was.
  unsigned submit_for(unsigned workers) {
    unsigned count = 0;
    for (; autoscaler.review({{{}, workers}}, {}, now).submit; ++count)
      autoscaler.on_submitted(++last_job, now);
    return count;
  }

  PilotAutoscaler autoscaler{{.most = {3, 4, 4 * kGiB}}};
  Time now = Time() + 1000h;
  node::JobId last_job = 0;
};

TEST_F(PilotAutoscalerTest, ItSubmitsWhatIsMissingUpToTheLimit) {
  EXPECT_FALSE(autoscaler.review({}, {}, now).submit);
  EXPECT_EQ(submit_for(5), 2U);
  EXPECT_EQ(submit_for(8), 0U);
  EXPECT_EQ(submit_for(100), 1U);
}

TEST_F(PilotAutoscalerTest, EachFailureDoublesThePauseUntilAPilotLends) {
  for (const Duration pause : {2s, 4s, 8s, 16s, 32s, 64s, 128s, 256s, 300s, 300s}) {
    ASSERT_TRUE(autoscaler.review({{{}, 1}}, {}, now).submit);
    autoscaler.on_submit_failed("no such account", now);
    EXPECT_FALSE(autoscaler.review({{{}, 1}}, {}, now + pause - 1ms).submit);
    now += pause;
  }
  EXPECT_THAT(autoscaler.note(),
              HasSubstr("no such account. Each pilot asks for 4 cores and 4 GiB"));
  autoscaler.on_registered(9, now);
  EXPECT_EQ(autoscaler.note(), "");
  autoscaler.on_failure("again", now);
  EXPECT_TRUE(autoscaler.review({{{}, 1}}, {}, now + 2s).submit);
}

TEST_F(PilotAutoscalerTest, OnlyAPilotThatNobodyUsesOrWaitsForIsLetGo) {
  submit_for(12);
  autoscaler.on_registered(1, now);
  autoscaler.on_registered(2, now);
  EXPECT_TRUE(autoscaler.review({{{}, 4}}, {}, now += 1h).cancel.empty());
  EXPECT_TRUE(autoscaler.review({}, {1}, now + 119s).cancel.empty());
  EXPECT_THAT(autoscaler.review({}, {1}, now + 120s).cancel, ElementsAre(2, 3));
}

TEST_F(PilotAutoscalerTest, APilotRetiresOnceBeforeItsTimeLimitAndGoesWhenItsWorkersHave) {
  submit_for(1);
  autoscaler.on_registered(1, now);
  autoscaler.on_queue({{1, {.ends = now + 1h}}}, now, now);
  EXPECT_TRUE(autoscaler.review({}, {1}, now + 57min).retire.empty());
  EXPECT_EQ(autoscaler.review({}, {1}, now + 58min).retire.at(1), 2min);
  const PilotAutoscaler::Moves later = autoscaler.review({}, {1}, now + 59min);
  EXPECT_TRUE(later.retire.empty() && later.cancel.empty());
  EXPECT_THAT(autoscaler.review({}, {}, now + 59min).cancel, ElementsAre(1));
}

TEST_F(PilotAutoscalerTest, APilotThatLosesItsConnectionHasAMinuteToComeBack) {
  submit_for(8);
  for (const node::JobId job : {1U, 2U}) {
    autoscaler.on_registered(job, now);
    autoscaler.on_left(job, now);
  }
  EXPECT_TRUE(autoscaler.review({}, {}, now += 59s).cancel.empty());
  autoscaler.on_registered(1, now);
  EXPECT_THAT(autoscaler.review({}, {1}, now + 1s).cancel, ElementsAre(2));
}

TEST_F(PilotAutoscalerTest, TheQueueCorrectsWhatCommandsSeemedToDo) {
  submit_for(1);
  EXPECT_TRUE(autoscaler.on_queue({}, now - 1s, now).empty())
      << "that listing is older than the job";
  EXPECT_THAT(autoscaler.on_queue({{8, {}}}, now, now), ElementsAre(1));
  EXPECT_EQ(submit_for(1), 0U) << "an sbatch that timed out got through";
  EXPECT_THAT(autoscaler.review({}, {}, now += 1h).cancel, ElementsAre(8));
  autoscaler.on_queue({{8, {}}}, now, now);
  EXPECT_THAT(autoscaler.review({}, {}, now).cancel, ElementsAre(8));
}

}  // namespace
}  // namespace fallow::test
