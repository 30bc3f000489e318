// A map sends short calls in batches, and each still ends as it would alone.
#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>
#include <random>
#include <set>

#include "tests/integration/api/idioms.hpp"

namespace fallow::test {
namespace {

constexpr std::uint32_t kItems = 6000;
using Path = std::array<char, 64>;

/// How often each item has begun, in a file that outlives any worker.
std::span<std::atomic<std::uint8_t>> map_counts(const Path& path) {
  const int file = open(path.data(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  std::ignore = ftruncate(file, kItems);
  void* memory = mmap(nullptr, kItems, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return {static_cast<std::atomic<std::uint8_t>*>(memory), kItems};
}

Path path_in(const Folder& folder) {
  Path path{};
  (folder / "counts").copy(path.data(), path.size() - 1);
  return path;
}

enum class Fate : std::uint8_t { plain, middle, large, throws, crashes, slow };

std::string reply_for(std::uint32_t item, Fate fate) {
  const std::size_t size = fate == Fate::large ? 70'000 : item % 20;
  std::string reply(fate == Fate::middle ? 150 + item % 100 : size, static_cast<char>(item));
  return reply;
}

std::vector<std::pair<std::uint32_t, Fate>> draw_items(unsigned seed) {
  std::mt19937 random(seed);
  std::discrete_distribution<> fates{2000, 6, 2, 3, 1, 1};
  std::vector<std::pair<std::uint32_t, Fate>> items;
  for (std::uint32_t item = 0; item < kItems; ++item)
    items.emplace_back(item, static_cast<Fate>(fates(random)));
  return items;
}

/// libfabric may drop the replies that came just before a crash, so there it has none.
std::vector<std::pair<std::uint32_t, Fate>> items_for(const Lease& lease, unsigned seed) {
  auto items = draw_items(seed);
  if (!lease.workers().front().transport.starts_with("fabric")) return items;
  for (auto& [item, fate] : items) {
    if (fate == Fate::crashes) fate = Fate::plain;
  }
  return items;
}

TEST(Batch, EachItemRunsOnceAndHasItsOwnOutcome) {
  for (const unsigned seed : {1U, 2U, 3U}) {
    const Lease lease = Client().lease({.workers = static_cast<int>(seed)});
    const Folder folder;
    const auto work = [path = path_in(folder)](std::pair<std::uint32_t, Fate> item) {
      static const auto kCounts = map_counts(path);
      ++kCounts[item.first];
      if (item.second == Fate::throws) throw std::runtime_error(std::to_string(item.first));
      if (item.second == Fate::crashes) (void)std::raise(SIGKILL);
      if (item.second == Fate::slow) std::this_thread::sleep_for(40ms);
      return reply_for(item.first, item.second);
    };
    const auto items = items_for(lease, seed);
    const MapOptions options{
        .in_order = seed != 2, .retries = seed == 3 ? 1 : 0, .repeatable = seed != 1};
    std::vector<Outcome<std::string>> kept(kItems);
    for (auto& outcome : lease.map(items, work, options))
      kept.at(outcome.index()) = std::move(outcome);

    const auto counts = map_counts(path_in(folder));
    for (const auto& [item, fate] : items) {
      ASSERT_EQ(counts[item], fate == Fate::crashes ? 1 + options.retries : 1) << item;
      if (fate == Fate::throws) {
        EXPECT_FAILS(kept[item].get(), function_threw, std::to_string(item));
      } else if (fate == Fate::crashes) {
        EXPECT_FAILS(kept[item].get(), worker_crashed, "SIGKILL");
      } else {
        ASSERT_EQ(kept[item].get(), reply_for(item, fate)) << item;
      }
    }
  }
}

TEST(Batch, AnItemThatHangsHoldsBackNoResultBeforeIt) {
  const Lease lease = Client().lease({});
  const auto work = [](int item) { return item == 5000 ? pause() : item; };
  int count = 0;
  for (const auto& outcome : lease.map(std::views::iota(0), work)) {
    ASSERT_EQ(outcome.get(), count);
    if (++count == 5000) break;
  }
  EXPECT_EQ(lease.call(work, 1), 1);
}

TEST(Batch, ItemsThatTurnSlowSpreadOverTheWorkers) {
  const Lease lease = Client().lease({.workers = 3});
  const auto work = [](int item) {
    if (item >= 20'000) std::this_thread::sleep_for(30ms);
    return getpid();
  };
  std::set<int> pids;
  for (const auto& outcome : lease.map(std::views::iota(0, 20'012), work)) {
    if (outcome.index() >= 20'000) pids.insert(outcome.get());
  }
  EXPECT_GE(pids.size(), 2U);
}

TEST(Batch, InputsThatComeSlowlyAreNotReadFarAhead) {
  const Lease lease = Client().lease({});
  const auto work = [](int item) { return item; };
  ASSERT_EQ(std::ranges::distance(lease.map(std::views::iota(0, 5000), work)), 5000);
  std::size_t read = 0;
  const auto slowly = [&](int item) { return std::this_thread::sleep_for(1ms), ++read, item; };
  for (const auto& outcome :
       lease.map(std::views::iota(0, 100) | std::views::transform(slowly), work))
    ASSERT_LE(read, outcome.index() + 40);
}

}  // namespace
}  // namespace fallow::test
