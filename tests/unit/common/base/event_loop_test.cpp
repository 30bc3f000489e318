#include "common/base/event_loop.hpp"

#include <thread>

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(EventLoop, TimersRunInOrderUnlessTheirSubscriptionEnds) {
  EventLoop loop;
  std::string order;
  const Time now = Clock::now();
  const Subscription last = loop.at(now + 3ms, [&] { loop.stop(); });
  Subscription dropped = loop.at(now + 2ms, [&] { order += "dropped"; });
  const Subscription second = loop.at(now + 2ms, [&] { order += "b"; });
  const Subscription first = loop.at(now + 1ms, [&] {
    order += "a";
    dropped = {};
  });
  loop.run();
  EXPECT_EQ(order, "ab");
}

TEST(EventLoop, AWatchMayEndItself) {
  EventLoop loop;
  const EventFd flag;
  int runs = 0;
  Subscription watch;
  Subscription end;
  watch = loop.watch(flag.get(), [&] {
    watch = {};
    ++runs;
    end = loop.after(5ms, [&] { loop.stop(); });
  });
  flag.raise();
  loop.run();
  EXPECT_EQ(runs, 1);
}

TEST(EventLoop, NoTaskFromAnotherThreadIsLost) {
  EventLoop loop;
  int count = 0;
  const auto post_many = [&] {
    for (int i = 0; i < 5000; ++i) {
      loop.post([&] {
        if (++count == 10'000) loop.stop();
      });
    }
  };
  const std::jthread one(post_many);
  const std::jthread two(post_many);
  loop.run();
  EXPECT_EQ(count, 10'000);
}

}  // namespace
}  // namespace fallow::test
