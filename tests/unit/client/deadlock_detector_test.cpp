#include "client/group/deadlock_detector.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

class DeadlockDetectorTest : public testing::Test {
 protected:
  /// Both ranks report, and this gives what follows.
  std::optional<Error> round(wire::Stuck first, wire::Stuck second) {
    first.activity = "is at a barrier";
    second.activity = "receives";
    EXPECT_FALSE(deadlock_detector.on(0, first, now));
    return deadlock_detector.on(1, second, now);
  }

  client::DeadlockDetector deadlock_detector{2};
  Time now = Time() + 1000h;
};

TEST_F(DeadlockDetectorTest, ItIsADeadlockOnlyOnceAllHaveSaidTheSameTwice) {
  EXPECT_FALSE(round({}, {}));
  EXPECT_FALSE(round({}, {.moves = 1}));
  const Error verdict = round({}, {.moves = 1}).value();
  EXPECT_EQ(verdict.code(), ErrorCode::group_mismatch);
  EXPECT_THAT(verdict.what(), HasSubstr("rank 0 is at a barrier; rank 1 receives"));
}

TEST_F(DeadlockDetectorTest, ARankThatComputesIsWaitedForForEver) {
  for (int report = 0; report < 10; ++report) EXPECT_FALSE(deadlock_detector.on(0, {}, now += 1h));
}

TEST_F(DeadlockDetectorTest, ARankIsNotWaitedForForEverOnceAnotherHasReturned) {
  EXPECT_FALSE(deadlock_detector.on(0, {}, now));
  deadlock_detector.on_return(now += 1h);
  EXPECT_FALSE(deadlock_detector.on(0, {}, now));
  deadlock_detector.on_return(now += client::DeadlockDetector::kLostAfter);
  EXPECT_EQ(deadlock_detector.on(0, {}, now).value().code(), ErrorCode::node_lost);
}

TEST_F(DeadlockDetectorTest, AFrameOnItsWayIsNoDeadlockUntilItMustBeLost) {
  for (int turn = 0; turn < 3; ++turn) EXPECT_FALSE(round({.balance = 1}, {}));
  now += client::DeadlockDetector::kLostAfter;
  EXPECT_EQ(deadlock_detector.on(0, {.balance = 1}, now).value().code(), ErrorCode::node_lost);
}

}  // namespace
}  // namespace fallow::test
