#include "common/worker/meter.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

class Page : public testing::Test {
 protected:
  Time began = Clock::now();
  wire::WatchedPage watched;
  Mapping memory = Mapping::shared(watched.take_file().get(), 0, sizeof(wire::WorkerPage),
                                   Mapping::Access::write);
  wire::WorkerPage& page = *reinterpret_cast<wire::WorkerPage*>(memory.data());
  worker::Meter meter{page};
};

TEST_F(Page, AWorkerThatIsPastTheCallIsNotDoomedForIt) {
  meter.begin_call({});
  meter.end_call();
  meter.begin_call({});
  EXPECT_FALSE(watched.forbid_calls_after(1));
  EXPECT_TRUE(watched.forbid_calls_after(2));
  // It counts the next call before it sees the mark.
  ++page.calls;
  EXPECT_EQ(watched.calls_started(), 2U);
}

TEST_F(Page, RecalledCallsAreSkippedAndNoOthers) {
  EXPECT_TRUE(watched.recall(1, 3));
  EXPECT_FALSE(watched.recall(2, 3));
  EXPECT_THAT((std::array{meter.begin_call({}), meter.begin_call({}), meter.begin_call({}),
                          meter.begin_call({})}),
              ElementsAre(true, false, false, true));
  EXPECT_FALSE(watched.recall(3, 5));
  EXPECT_TRUE(meter.begin_call({}));
  EXPECT_EQ(watched.work(began, began + 1s).calls, 3U);
}

TEST_F(Page, TimeThatIsNeitherPolledNorSleptIsInCalls) {
  const Time start{Duration(page.serving_since)};
  meter.polled(2s);
  meter.asleep_since(start + 5s, [&] {
    const auto work = watched.work(began, start + 60s);
    EXPECT_EQ(work.polling, 2s);
    EXPECT_EQ(work.in_calls, 3s);
  });
}

TEST_F(Page, WhateverAFunctionWritesThereItIsChargedNoMoreThanItHad) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    fill(memory.bytes(), seed);
    const auto work = watched.work(began, began + 10s);
    EXPECT_TRUE(work.polling >= 0s && work.in_calls >= 0s && work.polling + work.in_calls <= 10s);
  }
}

}  // namespace
}  // namespace fallow::test
