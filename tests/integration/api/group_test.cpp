#include <csignal>
#include <fallow/group.hpp>
#include <future>
#include <numeric>
#include <ranges>
#include <set>

#include "tests/integration/api/idioms.hpp"

namespace fallow::test {
namespace {

int sum_of_ranks() {
  const Group group;
  return group.allreduce(group.rank(), FALLOW_SUM);
}

std::size_t count_nodes(const Lease& lease) {
  std::set<std::string> nodes;
  for (const WorkerInfo& worker : lease.workers()) nodes.insert(worker.node);
  return nodes.size();
}

TEST(Group, EachWorkerIsOneRankAndKeepsItFromCallToCall) {
  const Lease lease = Client().lease({.workers = 4});
  const auto place = [](int salt) {
    return std::array{Group().rank() + salt, Group().size(), getpid()};
  };
  const auto places = lease.call_group(place, 10);
  std::set<int> pids;
  for (int rank = 0; const auto& [salted, size, pid] : places) {
    EXPECT_EQ(salted, 10 + rank++);
    EXPECT_EQ(size, 4);
    pids.insert(pid);
  }
  EXPECT_EQ(pids.size(), 4U);
  EXPECT_THAT(lease.call(place, 0), ElementsAre(0, 1, testing::_));
  EXPECT_EQ(lease.call_group(place, 10), places);
}

TEST(Group, ALeaseIsPackedOrSpreadAndWholeOrNothing) {
  const Client client;
  const auto lease_of_two = [&](bool spread) {
    client.lease({.workers = 4}).release();  // So that both nodes are idle.
    return count_nodes(client.lease({.workers = 2, .spread = spread}));
  };
  EXPECT_TRUE(eventually([&] { return lease_of_two(true) == 2; }));
  EXPECT_EQ(lease_of_two(false), 1U);
  const Lease three = client.lease({.workers = 3});
  EXPECT_FAILS(client.lease({.workers = 2, .wait = 100ms}), no_capacity);
  EXPECT_EQ(client.lease({}).workers().size(), 1U);
}

TEST(Group, MessagesOfAnySizeArriveWholeWhetherOrNotTheyAreExpected) {
  const auto ring = [](std::size_t size) {
    const Group group;
    const int next = (group.rank() + 1) % group.size();
    const int previous = (group.rank() + group.size() - 1) % group.size();
    const auto filled = [&](int seed) {
      std::vector<std::byte> bytes(size);
      fill(bytes, static_cast<std::uint64_t>(seed));
      return bytes;
    };
    const auto ours = filled(group.rank());
    std::vector<std::byte> expected(size);
    group.exchange(ours, next, expected, previous);
    Request early = group.isend(ours, next, 7);
    group.barrier();
    std::vector<std::byte> late(size + 5);
    const fallow_status status = group.recv(late);
    early.wait();
    late.resize(status.size);
    return expected == filled(previous) && late == expected && status.source == previous &&
           status.tag == 7;
  };
  const Lease lease = Client().lease({.workers = 3});
  for (const std::size_t size :
       {0, 1, 32, 33, 4096, 4097, 16384, 16385, 32769, 65536, 65537, 3'000'001})
    EXPECT_THAT(lease.call_group(ring, size), testing::Each(true)) << size;
  EXPECT_TRUE(lease.call(ring, 100'000)) << "a rank may send to itself";
}

TEST(Group, TagsPickMessagesAndThoseOfOneTagKeepTheirOrder) {
  const auto flood = [] {
    constexpr int kMany = 2000;
    const Group group;
    std::vector<int> got;
    for (int i = 0; group.rank() > 0 && i < kMany; ++i) group.send(i, 0, i % 2);
    for (const int tag : {1, 0}) {
      for (int i = 0; group.rank() == 0 && i < kMany / 2; ++i)
        group.recv(got.emplace_back(), 1, tag);
    }
    return got;
  };
  const std::vector<int> got = Client().lease({.workers = 2}).call_group(flood).at(0);
  ASSERT_EQ(got.size(), 2000U);
  for (std::size_t i = 0; i < got.size(); ++i)
    ASSERT_EQ(got[i], i < 1000 ? 2 * i + 1 : 2 * (i - 1000));
}

TEST(Group, ManyLargeMessagesMayBeOutAtOnceAndTestDoesNotWait) {
  const auto swap = [] {
    const Group group;
    const int other = 1 - group.rank();
    std::vector<std::vector<int>> out(40, std::vector<int>(30'000));
    auto in = out;
    std::vector<Request> requests;
    for (std::size_t i = in.size(); i-- > 0;)
      requests.push_back(group.irecv(in[i], other, static_cast<int>(i)));
    const bool was_early = requests.back().ready();
    group.barrier();
    for (int tag = 0; auto& message : out) {
      std::iota(message.begin(), message.end(), tag);
      requests.push_back(group.isend(message, other, tag++));
    }
    while (!std::ranges::all_of(requests, &Request::ready)) std::this_thread::yield();
    return in == out && !was_early;
  };
  EXPECT_THAT(Client().lease({.workers = 2}).call_group(swap), ElementsAre(true, true));
}

TEST(Group, AMessageMayBeTakenWhenOnlyItsStartHasCome) {
  const auto flood = [] {
    const Group group;
    std::vector<std::vector<int>> out(20, std::vector<int>(5'000));
    out.front().resize(1);  // So that the channel is full in the middle of a message.
    for (int first = 0; auto& message : out) std::iota(message.begin(), message.end(), first++);
    auto in = std::vector(out.size(), std::vector<int>(5'000));
    in.front().resize(1);
    group.barrier();
    std::vector<Request> requests;
    if (group.rank() == 0) {
      for (const auto& message : out) requests.push_back(group.isend(message, 1, 1));
      std::this_thread::sleep_for(30ms);
      requests.push_back(group.isend(out.front(), 1, 2));
    } else {
      std::this_thread::sleep_for(10ms);
      requests.push_back(group.irecv(in.front(), 0, 2));
      (void)requests.back().ready();
      std::vector<int> first(1);
      group.recv(first, 0, 1);
      for (auto& message : in | std::views::drop(1)) requests.push_back(group.irecv(message, 0, 1));
    }
    for (Request& request : requests) request.wait();
    return group.rank() == 0 || in == out;
  };
  EXPECT_THAT(Client().lease({.workers = 2}).call_group(flood), ElementsAre(true, true));
}

TEST(Group, NobodyLeavesABarrierBeforeTheLastHasCome) {
  const Latch latch;
  const Lease lease = Client().lease({.workers = 3});
  const auto meet = [](const std::string& path) {
    if (Group().rank() == 2) Latch::pass(path);
    Group().barrier();
    return Clock::now().time_since_epoch().count();
  };
  auto times = std::async(std::launch::async, [&] { return lease.call_group(meet, latch.path()); });
  latch.await_arrival();
  // Long enough for the others to say that they are stuck, which is no deadlock.
  EXPECT_EQ(times.wait_for(1s), std::future_status::timeout);
  const auto opened = Clock::now().time_since_epoch().count();
  latch.open();
  EXPECT_THAT(times.get(), testing::Each(testing::Gt(opened)));
}

TEST(Group, AnOperatorSeesTheRanksInOrder) {
  struct Digits {
    int value;
    int scale;
  };
  const auto spell = [] {
    const Group group;
    const auto append = [](Digits lower, Digits higher) {
      return Digits{lower.value * higher.scale + higher.value, lower.scale * higher.scale};
    };
    const Digits own{group.rank() + 1, 10};
    return std::array{group.scan(own, append).value, group.allreduce(own, append).value};
  };
  EXPECT_THAT(Client().lease({.workers = 3}).call_group(spell),
              ElementsAre(ElementsAre(1, 123), ElementsAre(12, 123), ElementsAre(123, 123)));
}

TEST(Group, ACrashEndsTheCallWithOneErrorAndTheNextCallWorks) {
  const Lease lease = Client().lease({.workers = 3});
  const auto crash = [](bool is_linked) {
    if (is_linked) sum_of_ranks();
    if (Group().rank() == 1) (void)raise(SIGKILL);
    return sum_of_ranks();
  };
  for (const bool is_linked : {false, true}) {
    EXPECT_FAILS(lease.call_group(crash, is_linked), worker_crashed, "rank 1", "SIGKILL");
    EXPECT_THAT(lease.call_group(sum_of_ranks), ElementsAre(3, 3, 3));
  }
}

TEST(Group, TheErrorIsTheFirstFailureThoughTheOtherRanksThenDie) {
  const Lease lease = Client().lease({.workers = 3});
  const auto give_up = [](bool crashes) {
    if (Group().rank() == 2 && crashes) (void)raise(SIGKILL);
    if (Group().rank() == 2) throw std::runtime_error("the cause");
    try {
      Group().barrier();
    } catch (const Error&) {
      _exit(1);
    }
  };
  EXPECT_FAILS(lease.call_group(give_up, false), function_threw, "rank 2", "the cause");
  EXPECT_FAILS(lease.call_group(give_up, true), worker_crashed, "rank 2", "SIGKILL");
}

TEST(Group, RetriesRunTheWholeGroupAgain) {
  const Folder folder;
  const auto crash_once = [](const std::string& path) {
    if (Group().rank() == 0 && unlink(path.c_str()) == 0) (void)raise(SIGKILL);
    return sum_of_ranks();
  };
  const Lease lease = Client().lease({.workers = 3});
  EXPECT_THAT(lease.call_group(CallOptions{.retries = 1}, crash_once, folder.write("once", "")),
              ElementsAre(3, 3, 3));
}

TEST(Group, ARanksOwnFailureIsTheCallsAndCostsNoWorker) {
  const Lease lease = Client().lease({.workers = 3});
  const auto pid = [] { return getpid(); };
  const auto before = lease.call_group(pid);
  const auto refuse = [] {
    const Group group;
    int never = 0;
    const Request pending = group.irecv(never, 0);
    if (group.rank() == 2) throw std::domain_error("no root");
    group.barrier();
  };
  EXPECT_THAT([&] { lease.call_group(refuse); },
              testing::ThrowsMessage<std::exception>(HasSubstr("no root")));
  EXPECT_EQ(lease.call_group(pid), before);
}

TEST(Group, SendingToARankThatHasClosedItsLinksCostsNoWorker) {
  const Lease lease = Client().lease({.workers = 2});
  const auto pid = [] { return getpid(); };
  const auto before = lease.call_group(pid);
  // The latch keeps the failure from the client, so the sender has had no word of it.
  const auto refuse = [](const std::string& failed, const std::string& sending, std::size_t size) {
    const Group group;
    group.barrier();
    if (group.rank() == 0) {
      // Closing the links might drop the barrier's last frame.
      while (access(sending.c_str(), F_OK) != 0) std::this_thread::sleep_for(1ms);
      try {
        group.send(0, 5);
      } catch (const Error&) {
        Latch::pass(failed);
        throw;
      }
    }
    int never = 0;
    Request pending = group.irecv(never, 0);
    Latch::pass(sending);
    for (const std::vector<char> bytes(size); !pending.ready();) group.send(bytes, 0);
  };
  for (const std::size_t size : {8, 4000, 100'000}) {
    const Latch failed;
    const Latch sending;
    auto call = std::async([&] { lease.call_group(refuse, failed.path(), sending.path(), size); });
    failed.await_arrival();
    sending.await_arrival();
    sending.open();
    std::this_thread::sleep_for(50ms);
    failed.open();
    EXPECT_THROW(call.get(), Error);
    EXPECT_EQ(lease.call_group(pid), before) << size;
  }
}

TEST(Group, ARankThatComputesOnAfterAFailureOrPastItsTimeoutIsStopped) {
  const Lease lease = Client().lease({.workers = 2});
  const auto stall = [](bool first_fails) {
    if (Group().rank() == 1) pause();
    if (first_fails) Group().send(0, 5);
    Group().barrier();
  };
  EXPECT_FAILS(lease.call_group(stall, true), invalid_argument, "names rank 5", "0 to 1");
  EXPECT_FAILS(lease.call_group(CallOptions{.timeout = 300ms}, stall, false), timed_out);
  EXPECT_THAT(lease.call_group(sum_of_ranks), ElementsAre(1, 1));
}

TEST(Group, MismatchesAreErrorsThatSayWhoDidWhat) {
  const Lease lease = Client().lease({.workers = 2});
  const auto fails_so = [&](const auto& task, std::vector<std::string> parts) {
    EXPECT_THAT(std::function<void()>([&] { lease.call_group(task); }),
                fails(ErrorCode::group_mismatch, std::move(parts)));
    EXPECT_THAT(lease.call_group(sum_of_ranks), ElementsAre(1, 1));
  };
  fails_so([] { Group().rank() == 0 ? Group().barrier() : void(sum_of_ranks()); },
           {"a barrier", "an allreduce"});
  fails_so([] { (void)Group().allreduce(1, Group().rank() == 0 ? FALLOW_SUM : FALLOW_MAX); },
           {"the same collectives"});
  fails_so(
      [] {
        (void)Group().allreduce(std::vector<int>(Group().rank() == 0 ? 1 : 100'000), FALLOW_SUM);
      },
      {"the same collectives"});
  fails_so([] { Group().broadcast(std::array{0}, Group().rank()); }, {"broadcast"});
  fails_so([] { Group().broadcast(std::array{0}, 1 - Group().rank()); },
           {"wait for each other", "broadcast"});
  fails_so([] { Group().rank() == 0 ? Group().barrier() : void(); }, {"a barrier"});
  fails_so([] { Group().recv(std::array{0}, 1 - Group().rank(), 4); },
           {"wait for each other", "rank 0 receives from rank 1 with tag 4"});
  fails_so([] { Group().send(1, 0, 9); }, {"2 messages sent and never received", "tag 9"});
  fails_so([] { Group().exchange(1.0, 1 - Group().rank(), std::array{'c'}, 1 - Group().rank()); },
           {"sent 8 bytes", "has room for 1"});
  EXPECT_FAILS(lease.call([] { Group().recv(std::array{0}); }), group_mismatch,
               "make it a group call");
}

TEST(Group, OverlappingMemoryGivesTheRightValuesOrIsRefused) {
  const Lease lease = Client().lease({.workers = 2});
  const auto swap = [](std::size_t count) {
    const Group group;
    const int other = 1 - group.rank();
    std::vector values(count, group.rank());
    group.exchange(values, other, values, other);
    return std::ranges::count(values, other) == std::ssize(values);
  };
  for (const std::size_t count : {1UL, 2000UL, 500'000UL})
    EXPECT_THAT(lease.call_group(swap, count), ElementsAre(true, true));
  const auto receive_into_what_is_sent = [] {
    const Group group;
    std::vector<int> values(500'000);
    auto request = group.irecv(values, 1 - group.rank());
    group.send(values, 1 - group.rank());
  };
  EXPECT_FAILS(lease.call_group(receive_into_what_is_sent), invalid_argument, "overlap");
}

TEST(Group, TwoLeasesOnTheSameNodesNeverHearEachOther) {
  const auto chatter = [](int mark) {
    const Group group;
    for (int i = 0, heard = 0; i < 300; ++i) {
      group.exchange(mark, 1 - group.rank(), heard, FALLOW_ANY);
      if (heard != mark) return false;
    }
    return true;
  };
  const Client client;
  const Lease one = client.lease({.workers = 2, .spread = true});
  const Lease other = client.lease({.workers = 2, .spread = true});
  auto first = std::async(std::launch::async, [&] { return one.call_group(chatter, 1); });
  EXPECT_THAT(other.call_group(chatter, 2), ElementsAre(true, true));
  EXPECT_THAT(first.get(), ElementsAre(true, true));
}

TEST(Group, GroupCallsAndOrdinaryOnesTakeTurnsFromManyThreads) {
  const Lease lease = Client().lease({.workers = 3});
  const auto groups = [&] {
    for (int i = 0; i < 20; ++i) EXPECT_THAT(lease.call_group(sum_of_ranks), ElementsAre(3, 3, 3));
  };
  const std::array threads{std::jthread(groups), std::jthread(groups)};
  for (const auto& twice : lease.map(std::views::iota(0, 500), [](int i) { return 2 * i; }))
    EXPECT_EQ(twice.get(), 2 * static_cast<int>(twice.index()));
}

TEST(Group, EveryRankSeesALargeArgumentAndWhatCannotWorkIsRefused) {
  const Client client;
  const Lease lease = client.lease({.workers = 2});
  std::vector<int> numbers(500'000, 1);
  const auto total = [](std::span<const int> all) {
    return std::accumulate(all.begin(), all.end(), 0);
  };
  EXPECT_THAT(lease.call_group(total, std::span<const int>(numbers)),
              ElementsAre(500'000, 500'000));
  EXPECT_THAT(lease.call_group([](const std::vector<int>& all) { return all.size(); }, numbers),
              ElementsAre(500'000, 500'000));
  EXPECT_FAILS(lease.call_group([](std::span<int> /*all*/) {}, std::span(numbers)),
               invalid_argument, "span of const");
  EXPECT_FAILS(lease.call_group([] { (void)Group().allreduce(1.0, FALLOW_XOR); }), invalid_argument,
               "for integers");
  EXPECT_FAILS(lease.call_group([] { Group().broadcast(std::array{0}, 2); }), invalid_argument,
               "the root is 2");
  EXPECT_FAILS(lease.call_group([] { Group().send(0, 0, -1); }), invalid_argument, "a tag is -1");
  EXPECT_FAILS(client.lease({.shared = true}).call_group(sum_of_ranks), invalid_argument,
               "shared lease");
}

}  // namespace
}  // namespace fallow::test
