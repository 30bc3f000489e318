#include <csignal>
#include <future>
#include <set>

#include "tests/integration/api/idioms.hpp"

namespace fallow::test {
namespace {

int own_pid() { return getpid(); }

std::set<int> pids_of(const Lease& lease) {
  std::set<int> pids;
  for (const WorkerInfo& worker : lease.workers()) pids.insert(worker.pid);
  return pids;
}

TEST(Shared, GuestsCallTheOwnersWorkersAllAtOnce) {
  const Lease owner = Client().lease({.workers = 3, .shared = true});
  const auto use = [&](int salt) {
    const Lease guest = Client().join(owner.token() + std::string("  \0\0", 4));
    EXPECT_EQ(pids_of(guest), pids_of(owner));
    EXPECT_EQ(guest.id(), owner.id());
    for (const auto& sum : guest.map(std::views::iota(0, 200), [=](int i) { return i + salt; }))
      EXPECT_EQ(sum.get(), static_cast<int>(sum.index()) + salt);
    const Buffer memory = guest.buffer(100'000);
    guest.call([=](std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte(salt)); },
               memory);
    EXPECT_TRUE(is_all(memory, std::byte(salt)));
  };
  const std::set<int> before = pids_of(owner);
  std::vector<std::future<void>> guests;
  for (int salt = 1; salt <= 4; ++salt) guests.push_back(std::async(std::launch::async, use, salt));
  for (auto& guest : guests) guest.get();
  EXPECT_TRUE(before.contains(owner.call(own_pid)));
  EXPECT_EQ(pids_of(owner), before) << "a guest's leaving must cost no worker";
}

TEST(Shared, NoCallWaitsBehindAnotherClientsWhileAWorkerIsIdle) {
  const Lease owner = Client().lease({.workers = 3, .shared = true});
  const std::array<Latch, 2> latchs;
  std::vector<Future<int>> long_calls;
  for (const Latch& latch : latchs) {
    long_calls.push_back(owner.submit(Latch::pass, latch.path()));
    latch.await_arrival();
  }
  // Nor does joining wait for them.
  for (int round = 0; round < 3; ++round) {
    const Lease guest = Client().join(owner.token());
    std::set<int> used{guest.call(own_pid)};
    for (const auto& pid : guest.map(std::views::iota(0, 20), [](int /*i*/) { return getpid(); }))
      used.insert(pid.get());
    EXPECT_EQ(used.size(), 1U);
  }
  for (const Latch& latch : latchs) latch.open();
  EXPECT_NE(long_calls[0].get(), long_calls[1].get());
}

TEST(Shared, TrySubmitTakesOnlyAWorkerThatNoClientHas) {
  const Lease owner = Client().lease({.workers = 2, .shared = true});
  const Lease guest = Client().join(owner.token());
  const std::array<Latch, 2> latches;
  const Future<int> first = owner.submit(Latch::pass, latches[0].path());
  latches[0].await_arrival();
  std::optional<Future<int>> second;
  ASSERT_TRUE(eventually(
      [&] { return (second = guest.try_submit(Latch::pass, latches[1].path())).has_value(); }));
  latches[1].await_arrival();
  const Lease third = Client().join(owner.token());
  for (const Lease* client : {&owner, &guest, &third}) {
    for (int attempt = 0; attempt < 20; ++attempt) EXPECT_FALSE(client->try_submit(own_pid));
  }

  latches[0].open();
  const int freed = first.get();
  for (const Lease* client : {&third, &guest, &owner}) {
    std::optional<Future<int>> call;
    ASSERT_TRUE(eventually([&] { return (call = client->try_submit(own_pid)).has_value(); }));
    EXPECT_EQ(call.value().get(), freed);
    EXPECT_EQ(client->call(own_pid), freed);
  }
  latches[1].open();
  EXPECT_NE(second.value().get(), freed);
}

TEST(Shared, AWorkerThatDiesWithAProbeUnansweredCostsNoCall) {
  const Lease owner = Client().lease({.shared = true});
  const Lease guest = Client().join(owner.token());
  const Latch latch;
  const Future<int> doomed = owner.submit(
      [](const std::string& path) { return kill(Latch::pass(path), SIGKILL); }, latch.path());
  latch.await_arrival();
  EXPECT_FALSE(guest.try_submit(own_pid));
  const Future<int> behind = guest.submit(own_pid);
  latch.open();
  EXPECT_FAILS(doomed.get(), worker_crashed, "SIGKILL");
  EXPECT_TRUE(is_alive(behind.get()));
}

TEST(Shared, ShortCallsLeaveAWorkerAtWhichOneOfThemTurnsOutLong) {
  const Lease owner = Client().lease({.workers = 2, .shared = true});
  const Lease guest = Client().join(owner.token());
  const auto task = [](const std::string& path) { return path.empty() ? 0 : Latch::pass(path); };
  for (int i = 0; i < 100; ++i) EXPECT_EQ(guest.submit(task, std::string()).get(), 0);
  const Latch latch;
  const Future<int> slow = guest.submit(task, latch.path());
  std::vector<Future<int>> quick(64);
  for (Future<int>& call : quick) call = guest.submit(task, std::string());
  for (const Future<int>& call : quick) EXPECT_TRUE(call.wait_for(20s));
  latch.await_arrival();
  latch.open();
  EXPECT_TRUE(is_alive(slow.get()));
}

TEST(Shared, EachShortCallRunsOnceBesideOtherClientsLongOnes) {
  const Lease owner = Client().lease({.workers = 2, .shared = true});
  const auto count = [](int milliseconds) {
    static int calls = 0;
    if (milliseconds > 0) std::this_thread::sleep_for(milliseconds * 1ms);
    return std::pair(getpid(), ++calls);
  };
  const auto use = [&](int period) {
    const Lease guest = Client().join(owner.token());
    std::vector<Future<std::pair<int, int>>> calls;
    for (int i = 1; i <= 1500; ++i) {
      const int milliseconds = i % period == 0 ? 15 : 0;
      auto call = i % 7 == 0 ? guest.try_submit(count, milliseconds) : std::nullopt;
      calls.push_back(call ? std::move(*call) : guest.submit(count, milliseconds));
      if (i % 50 == 0) calls.back().get();
    }
    std::vector<std::pair<int, int>> results;
    results.reserve(calls.size());
    for (const auto& call : calls) results.push_back(call.get());
    return results;
  };
  std::vector<std::future<std::vector<std::pair<int, int>>>> guests;
  for (const int period : {101, 163, 997})
    guests.push_back(std::async(std::launch::async, use, period));
  std::map<int, std::set<int>> counts;
  for (auto& guest : guests) {
    for (const auto& [pid, number] : guest.get()) EXPECT_TRUE(counts[pid].insert(number).second);
  }
  // A call that had run twice would have left a gap.
  for (const auto& [pid, numbers] : counts) EXPECT_EQ(*numbers.rbegin(), std::ssize(numbers));
}

TEST(Shared, AGuestsCallsRenewTheLeaseUntilTheyStop) {
  const Lease owner = Client().lease({.time_limit = 2s, .shared = true});
  const Lease guest = Client().join(owner.token());
  const int pid = guest.call(own_pid);
  EXPECT_EQ(guest.call([] { return sleep(3); }), 0U);
  for (const Time until = Clock::now() + 2500ms; Clock::now() < until;) {
    ASSERT_EQ(guest.call(own_pid), pid);
    std::this_thread::sleep_for(50ms);
  }
  EXPECT_TRUE(eventually([&] { return !is_alive(pid); }));
  EXPECT_FAILS(owner.call(own_pid), lease_ended, "time limit");
}

TEST(Shared, TimeoutsCancellingAndLeavingSpareAnotherClientsCall) {
  const Lease owner = Client().lease({.shared = true});
  const Latch latch;
  const Future<int> running = owner.submit(Latch::pass, latch.path());
  latch.await_arrival();
  const Lease patient = Client().join(owner.token());
  const Future<int> waiting = patient.submit({.timeout = 200ms}, own_pid);

  Lease hasty = Client().join(owner.token());
  const Future<int> cancelled = hasty.submit(own_pid);
  cancelled.cancel();
  EXPECT_FAILS(cancelled.get(), cancelled, "before it started");
  hasty = Client().join(owner.token());
  const Future<int> abandoned = hasty.submit(own_pid);
  hasty.release();
  EXPECT_FAILS(abandoned.get(), lease_ended, "released");

  EXPECT_FALSE(waiting.wait_for(600ms));
  latch.open();
  EXPECT_EQ(waiting.get(), running.get());
  EXPECT_FAILS(patient.submit({.timeout = 200ms}, [] { return pause(); }).get(), timed_out,
               "200 ms");
}

TEST(Shared, ACrashFailsOnlyTheRunningCallAndAllGetTheNewWorker) {
  const Lease owner = Client().lease({.shared = true});
  const Lease guest = Client().join(owner.token());
  const Lease bystander = Client().join(owner.token());
  const auto crash = [](const std::string& path) { return kill(Latch::pass(path), SIGKILL); };
  // More often than a worker may die before it has been of use.
  for (int round = 0; round < 4; ++round) {
    const Latch latch;
    const Future<int> doomed = guest.submit(crash, latch.path());
    latch.await_arrival();
    const Future<int> behind = bystander.submit(own_pid);
    latch.open();
    EXPECT_FAILS(doomed.get(), worker_crashed, "SIGKILL");
    EXPECT_TRUE(is_alive(behind.get()));
  }
  EXPECT_EQ(owner.call(own_pid), guest.call(own_pid));
}

TEST(Shared, AGuestThatLeavesARunningCallIsFencedFromIt) {
  const Lease owner = Client().lease({.shared = true});
  Lease guest = Client().join(owner.token());
  const int first = guest.call(own_pid);
  const Latch latch;
  const Future<int> call = guest.submit(Latch::pass, latch.path());
  latch.await_arrival();
  guest.release();
  EXPECT_FALSE(is_alive(first));
  EXPECT_NE(owner.call(own_pid), first);
}

TEST(Shared, AGuestFollowsTheLeaseFromNoWorkersToItsEnd) {
  Lease hog = Client().lease({.code = functions("probe"), .workers = 4});
  Lease owner =
      Client().lease({.code = functions("probe"), .workers = 4, .min_workers = 0, .shared = true});
  const Lease guest = Client().join(owner.token());
  const Function echo = guest.function("echo");
  EXPECT_EQ(guest.ready_workers(), 0);
  EXPECT_FALSE(echo.try_submit(bytes_of("a"), ByteSpan()));
  hog.release();
  EXPECT_EQ(echo("a").text(), "a");
  EXPECT_TRUE(eventually([&] { return guest.ready_workers() == 4; }));
  EXPECT_GT(guest.time_left(), 1h);
  EXPECT_FAILS(guest.extend(1s), forbidden, "owner");

  const std::string token = owner.token();
  owner.release();
  EXPECT_FAILS(echo("a"), lease_ended, "released");
  EXPECT_TRUE(eventually([&] { return guest.time_left() == 0s; }));
  EXPECT_FAILS(Client().join(token), lease_ended, "knows no lease");
}

TEST(Shared, GuestsAreNotHeldToAUsersOpenRequests) {
  const Lease owner = Client().lease({.shared = true});
  const Client client;
  std::vector<Lease> guests;
  while (guests.size() < 50) guests.push_back(client.join(owner.token()));
  for (const Lease& guest : guests) EXPECT_EQ(guest.call(own_pid), owner.call(own_pid));
}

TEST(Shared, ABadTokenIsRefusedWithoutBeingShown) {
  const Lease owner = Client().lease({.code = functions("probe"), .shared = true});
  const std::string token = owner.token();
  EXPECT_FAILS(Client().join(""), invalid_argument, "not a lease's token");
  for (const std::size_t size : {std::size_t{15}, std::size_t{40}, token.size() - 1})
    EXPECT_FAILS(Client().join(token.substr(0, size)), invalid_argument, "cut short");
  EXPECT_FAILS(Client().lease({.code = functions("probe")}).token(), invalid_argument,
               "Set `shared`");
}

}  // namespace
}  // namespace fallow::test
