// Tasks, objects and actors from C++.
#include <csignal>
#include <numeric>

#include "tests/integration/api/idioms.hpp"

namespace fallow::test {
namespace {

using Numbers = std::vector<std::int64_t>;
constexpr std::size_t kManyNumbers = 200'000;

Numbers count_from(std::int64_t first) {
  Numbers numbers(kManyNumbers);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::int64_t sum_of(std::span<const std::int64_t> numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), std::int64_t{0});
}

int nested_fibonacci(int n) {
  if (n < 2) return n;
  const TaskExecutor executor = current_executor();
  const Ref<int> one = executor.task(nested_fibonacci, n - 1);
  const Ref<int> other = executor.task(nested_fibonacci, n - 2);
  return one.get() + other.get();
}

int nested_depth(int left) {
  return left == 0 ? 0 : 1 + current_executor().task(nested_depth, left - 1).get();
}

struct Logbook {
  explicit Logbook(std::string first) : text(std::move(first)) {}
  std::string add(const std::string& more) { return text += more; }

  std::string text;
};

class Tasks : public testing::Test {
 protected:
  static Lease on_two_nodes() {
    return Client().lease({.workers = 2, .memory = 1 << 30, .spread = true});
  }
};

TEST_F(Tasks, RefsStandForTheirValuesAlsoInVectorsAndAsSpans) {
  const Lease lease = on_two_nodes();
  const Ref<Numbers> table = lease.put(count_from(5));
  std::vector<Ref<Numbers>> parts;
  std::vector<Ref<std::int64_t>> sums;
  for (int part = 0; part < 6; ++part) {
    parts.push_back(lease.task(count_from, part));
    sums.push_back(lease.task([](std::span<const std::int64_t> one, const Numbers& other,
                                 int factor) { return factor * (sum_of(one) + sum_of(other)); },
                              parts.back(), table, 2));
  }
  const auto all = lease.task(
      [](const std::vector<std::span<const std::int64_t>>& blocks) {
        std::int64_t total = 0;
        for (const auto block : blocks) total += sum_of(block);
        return total;
      },
      parts);
  std::int64_t expected = 0;
  for (int part = 0; part < 6; ++part) expected += sum_of(count_from(part));
  EXPECT_EQ(all.get(), expected);
  EXPECT_EQ(lease.task([](const auto& each) { return sum_of(each); }, sums).get(),
            2 * (expected + 6 * sum_of(count_from(5))));
  EXPECT_EQ(parts[3].get(), count_from(3));
  EXPECT_EQ(lease.put("text").get(), "text");
}

TEST_F(Tasks, AnObjectOfAnySizeGoesFromNodeToNode) {
  const Lease lease = on_two_nodes();
  const auto far = lease.actor<Logbook>("");
  far.call([](Logbook& /*book*/) {}).get();
  for (const std::size_t size : {0U, 1U, 131'072U, 131'073U, 5'000'001U}) {
    const auto text = lease.task([](std::size_t length) { return std::string(length, 'x'); }, size);
    const auto count = [](Logbook& /*book*/, std::string_view all) {
      return std::ranges::count(all, 'x');
    };
    EXPECT_EQ(far.call(count, text).get(), size);
    EXPECT_EQ(far.call(count, lease.put(std::string(size, 'x'))).get(), size);
    EXPECT_EQ(text.get().size(), size);
  }
}

TEST_F(Tasks, AnErrorReachesEveryDependentAndCancellingCancelsThem) {
  const Lease lease = Client().lease({.workers = 1});
  const auto thrower = lease.task([]() -> int { throw std::out_of_range("no such row"); });
  const auto twice = [](int value) { return 2 * value; };
  const auto last = lease.task(twice, lease.task(twice, thrower));
  EXPECT_THAT([&] { last.get(); },
              testing::ThrowsMessage<std::out_of_range>(testing::HasSubstr("no such row")));

  const Latch latch;
  const auto running = lease.task(Latch::pass, latch.path());
  const auto waiting = lease.task(twice, running);
  const auto after = lease.task(twice, waiting);
  latch.await_arrival();
  EXPECT_FALSE(running.cancel());
  EXPECT_FALSE(after.wait_for(1ms));
  EXPECT_TRUE(waiting.cancel());
  EXPECT_TRUE(after.ready());
  EXPECT_THAT([&] { after.get(); }, testing::ThrowsMessage<Error>(testing::HasSubstr("cancelled")));
  latch.open();
  EXPECT_EQ(running.get(), lease.workers().at(0).pid);
}

TEST_F(Tasks, WhatAKilledWorkerHeldIsMadeAgain) {
  const Lease lease = Client().lease({.workers = 1});
  Ref<Numbers> chain = lease.task(count_from, 0);
  for (int step = 0; step < 5; ++step)
    chain = lease.task([](const Numbers& last) { return count_from(last[0] + 1); }, chain);
  ASSERT_TRUE(chain.wait_for(std::chrono::hours(1)));
  const int pid = lease.workers().at(0).pid;
  kill(pid, SIGKILL);
  EXPECT_EQ(chain.get(), count_from(5));
  EXPECT_NE(lease.workers().at(0).pid, pid);
}

TEST_F(Tasks, AnActorRunsItsCallsInOrderAndNeverStartsAfresh) {
  const Lease lease = on_two_nodes();
  const auto book = lease.actor<Logbook>("a");
  const Latch latch;
  const auto late = lease.task(
      [](const std::string& path) {
        Latch::pass(path);
        return std::string("b");
      },
      latch.path());
  book.call<&Logbook::add>(late);
  const auto last = book.call<&Logbook::add>("c");
  latch.await_arrival();
  latch.open();
  EXPECT_EQ(last.get(), "abc");
  EXPECT_EQ(
      lease
          .task([](const Actor<Logbook>& given) { return given.call<&Logbook::add>("d").get(); },
                book)
          .get(),
      "abcd");
  const auto add_later = [](const Actor<Logbook>& given) {
    current_executor().task(
        [](const Actor<Logbook>& same) {
          std::this_thread::sleep_for(50ms);
          same.call<&Logbook::add>("e");
        },
        given);
  };
  lease.task(add_later, book).get();
  EXPECT_EQ(book.call<&Logbook::add>(lease.submit([] { return std::string("f"); })).get(),
            "abcdef");
  const auto crash = book.call([](Logbook& /*book*/) { (void)raise(SIGKILL); });
  for (const auto& lost : {book.call<&Logbook::add>("e"), book.call<&Logbook::add>("f")}) {
    EXPECT_THAT([&] { lost.get(); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("the actor has lost its worker")));
  }
  EXPECT_THROW(crash.get(), Error);
}

TEST_F(Tasks, TasksMakeTasksAndWaitForThemOnAnyNumberOfWorkers) {
  for (const int workers : {1, 3}) {
    const Lease lease = Client().lease({.workers = workers});
    EXPECT_EQ(lease.task(nested_fibonacci, 11).get(), 89);
    EXPECT_EQ(lease.task(nested_depth, 200).get(), 200);
    EXPECT_EQ(lease
                  .task([] {
                    const TaskExecutor executor = current_executor();
                    return executor.task(sum_of, executor.put(count_from(1))).get() +
                           executor.task(count_from, 2).get().back();
                  })
                  .get(),
              sum_of(count_from(1)) + count_from(2).back());
    EXPECT_THAT([&] { lease.call([] { current_executor(); }); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("only a task can make tasks")));
  }
}

TEST_F(Tasks, ARefOutlivesItsLeaseAndSaysIfItsValueHasGone) {
  Lease lease = Client().lease({.workers = 1});
  const auto large = lease.task(count_from, 0);
  const auto small = lease.task(sum_of, large);
  ASSERT_TRUE(small.wait_for(std::chrono::hours(1)));
  EXPECT_THAT([&] { Client().lease({.workers = 1}).task(sum_of, large); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("another lease")));
  lease.release();
  EXPECT_EQ(small.get(), sum_of(count_from(0)));
  EXPECT_THAT([&] { large.get(); }, testing::ThrowsMessage<Error>(testing::HasSubstr("has gone")));
}

}  // namespace
}  // namespace fallow::test
