#include <gmock/gmock.h>

#include "client/call/retry.hpp"

namespace fallow::client {
namespace {

std::vector<std::uint64_t> tags_in(CompletionQueue& queue) {
  std::vector<std::uint64_t> tags;
  queue.take(tags);
  return tags;
}

TEST(Completion, EachSubscriberHearsOnceWheneverItSubscribed) {
  Completion completion;
  const auto early = std::make_shared<CompletionQueue>();
  const auto gone = std::make_shared<CompletionQueue>();
  completion.subscribe(gone, 1);
  completion.subscribe(early, 2);
  completion.subscribe(gone, 3);
  completion.unsubscribe(*gone);
  EXPECT_THAT(tags_in(*early), testing::IsEmpty());
  completion.complete();
  completion.subscribe(early, 4);
  EXPECT_THAT(tags_in(*early), testing::ElementsAre(2, 4));
  EXPECT_THAT(tags_in(*gone), testing::IsEmpty());
}

TEST(Completion, ThreadsThatWaitForOneCallAllWake) {
  for (int round = 0; round < 200; ++round) {
    Completion completion;
    std::atomic<int> woken = 0;
    {
      std::array<std::jthread, 3> waiters;
      for (std::jthread& waiter : waiters) {
        waiter = std::jthread([&] {
          while (!completion.is_done()) completion.park(kForever);
          ++woken;
        });
      }
      if (round % 2 == 0) std::this_thread::yield();
      completion.complete();
    }
    ASSERT_EQ(woken, 3);
  }
}

TEST(Retry, ACallThatMayHaveStartedRunsAgainOnlyIfItsCallerAllowsThat) {
  const CloseReason crash{.code = ErrorCode::worker_crashed, .calls_started = 5};
  const CloseReason reclaim{
      .code = ErrorCode::reclaimed, .calls_started = 5, .last_unrepeatable = 3};
  const Call plain(0, {}, {});
  EXPECT_EQ(decide_retry(plain, 6, crash), RetryDecision::requeue_unstarted);
  EXPECT_EQ(decide_retry(plain, 5, reclaim), RetryDecision::fail);
  EXPECT_EQ(decide_retry(plain, 6, {.code = ErrorCode::node_lost}), RetryDecision::fail);

  Call repeatable(0, {}, {}, {.repeatable = true});
  EXPECT_EQ(decide_retry(repeatable, 5, crash), RetryDecision::fail);
  EXPECT_EQ(decide_retry(repeatable, 5, reclaim), RetryDecision::rerun_uncounted);
  EXPECT_EQ(decide_retry(repeatable, 3, reclaim), RetryDecision::fail_as_unrepeatable);
  repeatable.cancelled = true;
  EXPECT_EQ(decide_retry(repeatable, 5, reclaim), RetryDecision::fail_as_cancelled);

  Call retried(0, {}, {}, {.retries = 1});
  EXPECT_EQ(decide_retry(retried, 5, crash), RetryDecision::rerun_counted);
  retried.failed_tries = 1;
  EXPECT_EQ(decide_retry(retried, 5, crash), RetryDecision::fail);
  EXPECT_EQ(decide_retry(retried, 5, reclaim), RetryDecision::rerun_uncounted);
}

}  // namespace
}  // namespace fallow::client
