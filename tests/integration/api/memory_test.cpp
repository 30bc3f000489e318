#include <csignal>
#include <fallow/group.hpp>
#include <future>

#include "tests/integration/api/idioms.hpp"

namespace fallow::test {
namespace {

int attached_at(std::uint64_t offset) {
  int value = 0;
  Attached().read(offset, value);
  return value;
}

TEST(Memory, StartsAsZerosAndKeepsWhatIsWrittenAtAnyOffset) {
  constexpr std::size_t kSize = 3 * kMiB + 11;
  for (const int parts : {1, 3}) {
    const Memory memory = Client().lease_memory({.size = kSize, .parts = parts});
    EXPECT_EQ(memory.size(), kSize);
    EXPECT_EQ(memory.stores().size(), parts);
    const Buffer seen = memory.buffer(kSize);
    fill(seen, 1);
    memory.read(0, seen);
    EXPECT_TRUE(is_all(seen, std::byte{0}));

    std::vector<std::byte> model(kSize);
    using Place = std::pair<std::size_t, std::size_t>;
    for (const auto& [offset, size] :
         {Place{1, kSize - 2}, {kMiB - 9, 70'000}, {kSize - 1, 1}, {kSize, 0}, {7, 8}}) {
      const ByteSpan piece = std::span(model).subspan(offset, size);
      fill(piece, offset);
      memory.write(offset, piece);
      std::vector<std::byte> back(size);
      memory.read(offset, back);
      EXPECT_TRUE(std::ranges::equal(back, piece)) << offset;
    }
    memory.read(0, seen);
    EXPECT_TRUE(std::ranges::equal(seen, model));
  }
}

TEST(Memory, AnAccessPastTheEndIsRefusedAndTouchesNothing) {
  const Client client;
  const Memory memory = client.lease_memory({.size = 100});
  const Lease lease = client.lease({});
  lease.attach(memory);
  for (const std::uint64_t offset : {97UL, 101UL, ~0UL - 1}) {
    EXPECT_FAILS(memory.write(offset, std::array{-1}), invalid_argument,
                 "past the memory's end, at 100");
    EXPECT_FAILS(lease.call(attached_at, offset), invalid_argument, "past the memory's end");
  }
  EXPECT_EQ(lease.call(attached_at, 96), 0);
}

TEST(Memory, TakesNoCoreAndItsStoreSleeps) {
  const Client client;
  const Lease all_cores = client.lease({.workers = 4, .memory = kGiB});
  const Memory memory = client.lease_memory({.size = kMiB});
  const WorkerInfo store = memory.stores().at(0);
  EXPECT_GT(store.cpus.size(), all_cores.workers().at(0).cpus.size()) << "it is pinned";
  EXPECT_TRUE(eventually([&] {
    const Duration before = cpu_time_of(store.pid);
    std::this_thread::sleep_for(200ms);
    return cpu_time_of(store.pid) == before;
  }));
}

TEST(Memory, FunctionsAndTheClientSeeEachOthersWrites) {
  const Client client;
  const Lease lease = client.lease({.workers = 3, .memory = kGiB});
  EXPECT_EQ(lease.call([] { return Attached().size(); }), 0U);
  EXPECT_FAILS(lease.call(attached_at, 0), invalid_argument, "the lease has no memory");
  const Memory memory = client.lease_memory({.size = 3 * kMiB, .parts = 2});
  lease.attach(memory);
  memory.write(0, std::vector<int>(3 * kMiB / sizeof(int), 5));
  const auto add_rank = [] {
    const auto rank = static_cast<std::size_t>(Group().rank());
    std::vector<int> share(kMiB / sizeof(int));
    Attached().read(rank * kMiB, share);
    for (int& value : share) value += Group().rank();
    Attached().write(rank * kMiB, share);
    Group().barrier();
    return attached_at((rank + 1) % 3 * kMiB);
  };
  EXPECT_THAT(lease.call_group(add_rank), ElementsAre(6, 7, 5));
  std::array<int, 2> seam{};
  memory.read(2 * kMiB - sizeof(int), seam);
  EXPECT_THAT(seam, ElementsAre(6, 7));
  EXPECT_EQ(client.lease({.memory = kGiB}).call([] { return Attached().size(); }), 0U)
      << "another lease has none";
}

TEST(Memory, AfterItsLeaseItIsOutOfReachAndOtherMemoryMayTakeItsPlace) {
  const Client client;
  const Lease lease = client.lease({});
  Memory first = client.lease_memory({.size = kMiB});
  const Memory second = client.lease_memory({.size = kMiB});
  first.write(0, std::array{7});
  lease.attach(first);
  EXPECT_FAILS(lease.attach(second), invalid_argument, "attached already");
  EXPECT_EQ(lease.call(attached_at, 0), 7);
  const int store = first.stores().at(0).pid;
  first.release();
  EXPECT_FAILS(first.read(0, std::array{0}), lease_ended);
  EXPECT_FAILS(lease.call(attached_at, 0), lease_ended, "the leased memory has gone");
  EXPECT_TRUE(eventually([&] { return !is_alive(store); }));
  lease.attach(second);
  EXPECT_EQ(lease.call(attached_at, 0), 0);
}

TEST(Memory, WhenAStoreIsKilledReadersGetAnErrorAndNeverOtherBytes) {
  const Client client;
  const Lease lease = client.lease({});
  const Memory memory = client.lease_memory({.size = kMiB});
  memory.write(0, std::vector(kMiB, std::byte{9}));
  lease.attach(memory);
  const auto read_on = [](const auto& source) {
    for (std::vector<std::byte> seen(kMiB);;) {
      source.read(0, seen);
      if (!is_all(seen, std::byte{9})) return;
    }
  };
  const Latch latch;
  auto there = lease.submit(
      [read_on](const std::string& path) {
        attached_at(0);
        Latch::pass(path);
        read_on(Attached());
      },
      latch.path());
  latch.await_arrival();
  latch.open();
  auto here = std::async(std::launch::async, [&] { read_on(memory); }).share();
  kill(memory.stores().at(0).pid, SIGKILL);
  EXPECT_FAILS(here.get(), node_lost, "the leased memory has gone");
  EXPECT_FAILS(there.get(), node_lost, "the leased memory has gone");
  EXPECT_EQ(memory.wait_for_notice(), 0s);
}

TEST(Memory, EndsAtItsTimeLimit) {
  const Memory memory = Client().lease_memory({.size = kMiB, .time_limit = 4s});
  EXPECT_EQ(memory.wait_for_notice(0s), std::nullopt);
  EXPECT_TRUE(eventually([&] { return memory.wait_for_notice(0s) == 0s; }));
  EXPECT_FAILS(memory.write(0, std::array{0}), lease_ended);
}

TEST(Memory, ACallThatHasWrittenOverWhatItReadDoesNotRunAgain) {
  const Client client;
  const Memory memory = client.lease_memory({.size = kMiB});
  Lease lease = client.lease({.memory = kGiB});
  lease.attach(memory);
  const auto add_one = [](std::uint64_t from, std::uint64_t to) {
    std::array<int, 1> count{};
    Attached().read(from, count);
    Attached().write(to, std::array{count[0] + 1});
    (void)std::raise(SIGKILL);
  };
  for (const std::uint64_t to : {0UL, 64UL}) {
    EXPECT_FAILS(lease.call({.retries = 2}, add_one, 0UL, to), worker_crashed);
    std::array<int, 1> count{};
    memory.read(to, count);
    EXPECT_EQ(count[0], to == 0 ? 1 : 2);
  }
}

TEST(Memory, ManyThreadsMayUseIt) {
  const Memory memory = Client().lease_memory({.size = 4 * kMiB, .parts = 2});
  std::vector<std::jthread> threads;
  for (std::uint64_t number = 0; number < 4; ++number) {
    threads.emplace_back([&, number] {
      for (std::uint64_t round = 0; round < 100; ++round) {
        std::array<std::uint64_t, 1> back{};
        memory.write(number * kMiB, std::array{round + number});
        memory.read(number * kMiB, back);
        ASSERT_EQ(back[0], round + number);
      }
    });
  }
}

TEST(Memory, WhatCannotBeLeasedIsRefusedWithItsReason) {
  const Client client;
  EXPECT_FAILS(client.lease_memory({}), invalid_argument, "size");
  EXPECT_FAILS(client.lease_memory({.size = kMiB, .parts = 0}), invalid_argument, "parts");
  EXPECT_FAILS(client.lease_memory({.size = kMiB, .headroom = 1}), invalid_argument, "headroom");
  EXPECT_FAILS(client.lease_memory({.size = 100 * kGiB}), never_fits);
  EXPECT_FAILS(client.lease_memory({.size = ~0UL}), limit_exceeded);
}

}  // namespace
}  // namespace fallow::test
