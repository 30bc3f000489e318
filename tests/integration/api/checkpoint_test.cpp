// A call here ends its own worker, once for each name.
#include <fcntl.h>

#include <csignal>
#include <numeric>

#include "tests/integration/api/idioms.hpp"

namespace fallow::test {
namespace {

constexpr CallOptions kRetried{.retries = 4};

void die_once(const std::string& path) {
  if (open(path.c_str(), O_CREAT | O_EXCL | O_CLOEXEC, 0600) >= 0) (void)raise(SIGKILL);
}

/// Gives the step at which its last try began.
int double_each(std::span<int> values, const std::string& mark) {
  values.back() += 1;  // Before its restore, so that it happens in each try.
  const int first = restore(0);
  for (int step = first; step < std::ssize(values); ++step) {
    values[static_cast<std::size_t>(step)] *= 2;
    if (step == 2500) die_once(mark);
    if (step % 1000 == 999) checkpoint(step + 1);
  }
  return first;
}

TEST(Checkpoints, OneHasTheSpansThatItsCallWrites) {
  const Folder folder;
  const Lease lease = Client().lease({.workers = 1});
  const Buffer reachable = lease.buffer(3000 * sizeof(int));
  std::vector<int> own(3000);
  std::vector<int> expected(3000);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(double_each(expected, "/"), 0);
  int tries = 0;
  for (const std::span<int> values :
       {std::span(own), std::span(reinterpret_cast<int*>(reachable.data()), own.size())}) {
    std::iota(values.begin(), values.end(), 0);
    EXPECT_EQ(lease.call(kRetried, double_each, values, folder / std::to_string(++tries)), 2000);
    EXPECT_TRUE(std::ranges::equal(values, expected));
  }
}

TEST(Checkpoints, OfAnySizeComeBackWholeToTheirOwnItemsOfAMap) {
  const Folder folder;
  const Lease lease = Client().lease({.workers = 2});
  std::vector<std::pair<std::size_t, std::string>> items(400, {1, "/"});
  for (const std::size_t size : {40U, 70'000U, 3'000'001U})
    items[size % 399] = {size, folder / std::to_string(size)};
  const auto work = [](const std::pair<std::size_t, std::string>& item) {
    std::string text(item.first, '\0');
    std::iota(text.begin(), text.end(), 'a');
    if (const auto saved = restore<std::string>()) return *saved == text ? 1 : -1;
    checkpoint(std::string("an older one"));
    checkpoint(text);
    die_once(item.second);
    return 0;
  };
  for (const auto& outcome : lease.map(items, work, {.retries = 2}))
    ASSERT_EQ(outcome.get(), items[outcome.index()].second == "/" ? 0 : 1) << outcome.index();
}

TEST(Checkpoints, OneOfAnotherTypeIsRefusedAtOnce) {
  const Lease lease = Client().lease({.workers = 1});
  const auto mismatch = [] { checkpoint(restore(0) + 1.0); };
  EXPECT_FAILS(lease.call(mismatch), function_threw, "with one type");
  EXPECT_EQ(lease.call([] { return restore(7); }), 7);
}

struct Tally {
  std::vector<int> entries = restore(std::vector{0});

  void add(int entry, bool saves) {
    if (saves) checkpoint(entries);
    entries.push_back(entry);
  }
};

TEST(Checkpoints, AnActorComesBackAsItsCallsHaveLeftIt) {
  const Lease lease = Client().lease({.workers = 1});
  const Actor<Tally> tally = lease.actor<Tally>();
  const auto crash = [](Tally& own) {
    own.add(-1, true);
    (void)raise(SIGKILL);
  };
  for (int entry = 1; entry < 6; ++entry) {
    tally.call<&Tally::add>(
        lease.task({.retries = 1}, [](int value) { return value; }, entry), entry == 3);
    if (entry % 2 == 0) continue;
    EXPECT_FAILS(tally.call(crash).get(), worker_crashed, "KILL");
  }
  EXPECT_EQ(tally.call([](Tally& own) { return own.entries; }).get(),
            (std::vector{0, 1, 2, 3, 4, 5}));
  EXPECT_FAILS(tally.call([](Tally& /*own*/) { checkpoint(1); }).get(), function_threw,
               "cannot be a local value");
}

}  // namespace
}  // namespace fallow::test
