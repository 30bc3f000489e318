#include <sys/stat.h>

#include <csignal>
#include <future>
#include <set>

#include "tests/integration/api/idioms.hpp"

namespace fallow::test {
namespace {

TEST(Map, GivesEveryResultAndEveryFailureWithItsPlace) {
  const Lease lease = Client().lease({.workers = 3});
  const auto square = [](long i) {
    return i % 1000 == 7 ? throw std::runtime_error("seven") : i * i;
  };
  for (const bool in_order : {true, false}) {
    std::set<std::size_t> seen;
    for (const Outcome<long>& outcome :
         lease.map(std::views::iota(0L, 3000L), square, {in_order})) {
      const std::size_t i = outcome.index();
      EXPECT_TRUE(!in_order || i == seen.size());
      EXPECT_TRUE(seen.insert(i).second);
      EXPECT_EQ(outcome.ok(), i % 1000 != 7);
      if (outcome.ok()) {
        EXPECT_EQ(outcome.get(), static_cast<long>(i * i));
      } else {
        EXPECT_FAILS(outcome.get(), function_threw, "seven");
      }
    }
    EXPECT_EQ(seen.size(), 3000U);
  }
  EXPECT_EQ(std::ranges::distance(lease.map(std::vector<long>(), square)), 0);
}

TEST(Map, AnInputThatThrowsDoesSoAfterTheResultsBeforeIt) {
  const Lease lease = Client().lease({.workers = 2});
  const auto parse = [](int row) { return row < 3000 ? row : throw std::range_error("a bad row"); };
  int count = 0;
  const auto read_all = [&] {
    for (const auto& outcome :
         lease.map(std::views::iota(0) | std::views::transform(parse), [](int row) { return row; }))
      EXPECT_EQ(outcome.get(), count++);
  };
  EXPECT_THROW(read_all(), std::range_error);
  EXPECT_EQ(count, 3000);
}

TEST(Map, ALibrarysFunctionTakesBytesThatARangeMakesUp) {
  const Lease lease = Client().lease({.code = functions("probe"), .workers = 2});
  const auto text = [](std::size_t i) { return std::string(i * 97, static_cast<char>(i)); };
  auto replies =
      lease.function("echo").map(std::views::iota(0U, 200U) | std::views::transform(text));
  std::size_t count = 0;
  for (const auto& reply : replies) EXPECT_EQ(reply.get().text(), text(count++));
  EXPECT_EQ(count, 200U);
}

// A batch with a long reply asks its client for something, while later inputs are on their way.
TEST(Map, InputsOfMixedSizesArriveWhole) {
  const Lease lease = Client().lease({.code = functions("probe"), .workers = 1});
  const auto text = [](std::size_t i) {
    constexpr std::array<std::size_t, 3> kLast{200, 8, 9000};
    return std::string(i % 16 < 13 ? 8 : kLast.at(i % 16 - 13), static_cast<char>(i));
  };
  auto replies =
      lease.function("echo").map(std::views::iota(0U, 8000U) | std::views::transform(text));
  std::size_t count = 0;
  for (const auto& reply : replies) ASSERT_EQ(reply.get().text(), text(count++));
  EXPECT_EQ(count, 8000U);
}

TEST(Map, AnEndlessInputIsReadOnlyAsThereIsRoom) {
  const Lease lease = Client().lease({.workers = 2});
  std::size_t read = 0;
  const auto inputs = std::views::iota(0) | std::views::transform([&](int i) { return ++read, i; });
  for (const auto& outcome : lease.map(inputs, [](int i) { return i; }, {.in_order = false})) {
    ASSERT_LE(read, outcome.index() + 70'000);
    if (read >= 5000) break;
  }

  // Large replies count too, and a slow caller is not run ahead of.
  read = 0;
  std::size_t taken = 0;
  const auto large = [](int /*i*/) { return std::string(40 * kMiB, 'x'); };
  for (const auto& outcome : lease.map(inputs, large)) {
    EXPECT_TRUE(outcome.ok());
    ASSERT_LE(read, ++taken + 4);
    if (taken == 6) break;
  }
}

TEST(Map, NoShortCallWaitsBehindALongOneWhileAWorkerIsIdle) {
  const Lease lease = Client().lease({.workers = 2});
  const Latch latch;
  // By the time of the long one, the calls are known to be short and are sent in batches.
  const auto inputs = std::views::iota(0, 2000) |
                      std::views::transform([&](int i) { return i == 1000 ? latch.path() : ""; });
  const auto work = [](const std::string& path) { return path.empty() ? 0 : Latch::pass(path); };
  std::vector<std::size_t> order;
  for (const auto& outcome : lease.map(inputs, work, {.in_order = false})) {
    order.push_back(outcome.index());
    if (order.size() != 1999) continue;
    latch.await_arrival();
    latch.open();
  }
  EXPECT_EQ(order.back(), 1000U);

  // In order, the rest go on too: here the last lets the first end.
  const auto relay = [](const std::pair<int, std::string>& step) {
    if (step.first == 0) Latch::pass(step.second);
    while (step.first == 1999 && unlink(step.second.c_str()) != 0) std::this_thread::sleep_for(1ms);
  };
  const auto steps = std::views::iota(0, 2000) |
                     std::views::transform([&](int i) { return std::pair(i, latch.path()); });
  EXPECT_EQ(std::ranges::count_if(lease.map(steps, relay), &Outcome<void>::ok), 2000);
}

TEST(Map, UsesWorkersThatArriveAndOutlivesThoseThatGo) {
  Lease hog = Client().lease({.code = functions("probe"), .workers = 3});
  const Lease lease = Client().lease({.workers = 4, .min_workers = 1});
  const auto pid = [](int /*i*/) {
    std::this_thread::sleep_for(1ms);
    return getpid();
  };
  std::set<int> pids;
  for (const auto& outcome : lease.map(std::views::iota(0, 200'000), pid, {.retries = 1})) {
    if (outcome.index() == 20) hog.release();
    if (pids.insert(outcome.get()).second && pids.size() == 4) kill(outcome.get(), SIGKILL);
    if (pids.size() == 5) break;
  }
  EXPECT_EQ(pids.size(), 5U);
}

TEST(Map, ACallThatRunsAgainFindsItsSpanAsItWas) {
  const Lease lease = Client().lease({});
  const Folder folder;
  Buffer buffer = lease.buffer(100'000 * sizeof(double));
  std::vector<double> plain(100'000);
  const auto twice = [](std::span<double> values, const std::string& mark) {
    for (double& value : values) value *= 2;
    if (mkdir(mark.c_str(), 0700) == 0) (void)std::raise(SIGKILL);
  };
  int tries = 0;
  for (const std::span<double> all : {buffer.as<double>(), std::span(plain)}) {
    for (const std::span<double> values : {all.first(2), all}) {
      std::ranges::fill(values, 1);
      lease.call({.retries = 1}, twice, values, folder / std::to_string(++tries));
      EXPECT_EQ(std::ranges::count(values, 2), std::ssize(values));
    }
  }
}

TEST(Map, SpansOfOneCallMayOverlapOnlyIfNeitherIsWritten) {
  const Lease lease = Client().lease({});
  std::vector<long> values{1, 2, 3};
  const std::span<const long> all(values);
  const auto add = [](auto to, std::span<const long> from) { return to[0] + from[0]; };
  EXPECT_FAILS(lease.call(add, std::span(values).last(1), all), invalid_argument, "overlaps");
  EXPECT_EQ(lease.call(add, std::span(values).last(1), all.first(2)), 4);
  EXPECT_EQ(lease.call(add, all, all), 2);
}

TEST(Map, ItsLeaseIsRenewedWhileWorkRemainsAndNoLonger) {
  const Lease lease = Client().lease({.time_limit = 3s});
  const auto nap = [](int /*i*/) { std::this_thread::sleep_for(500ms); };
  EXPECT_EQ(std::ranges::count_if(lease.map(std::views::iota(0, 9), nap), &Outcome<void>::ok), 9);
  EXPECT_TRUE(eventually([&] { return lease.time_left() == 0s; }));
  EXPECT_FAILS(lease.map(std::views::iota(0), nap).begin(), lease_ended, "time limit");
}

TEST(Map, LeavingEarlyCancelsTheRest) {
  const Lease lease = Client().lease({.workers = 3});
  for (const auto& outcome :
       lease.map(std::views::iota(0), [](int i) { return i == 0 ? 0 : pause(); })) {
    EXPECT_EQ(outcome.get(), 0);
    break;
  }
  EXPECT_TRUE(eventually([&] { return lease.ready_workers() == 3; }));
}

}  // namespace
}  // namespace fallow::test
