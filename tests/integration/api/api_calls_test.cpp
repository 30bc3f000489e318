#include <fallow/client.hpp>
#include <future>
#include <set>

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

// These run under `fallow local`, once for each transport.

Lease lease_of(int workers) {
  return Client().lease({.code = functions("probe"), .workers = workers});
}

template <class In, class Out>
concept CanSubmit = requires(Function function, In&& in, Out&& out) {
  function.submit(std::forward<In>(in), std::forward<Out>(out));
};
static_assert(CanSubmit<Buffer&, Buffer&> && CanSubmit<const std::vector<std::byte>&, ByteSpan>);
static_assert(CanSubmit<ByteView, std::array<std::byte, 4>&>);
static_assert(!CanSubmit<Buffer, Buffer&> && !CanSubmit<std::vector<std::byte>, ByteSpan>);
static_assert(!std::copyable<Lease> && !std::copyable<Buffer> && !std::copyable<Pending>);
static_assert(std::movable<Lease> && std::movable<Buffer> && std::movable<Pending>);

TEST(Calls, EachFormOfCallGivesTheReply) {
  const Lease lease = lease_of(1);
  const Function invert = lease.function("invert");
  for (const std::size_t size : {0U, 1U, 5000U, 300'000U}) {
    const Buffer in = lease.buffer(size);
    const Buffer out = lease.buffer(size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(in.data()) % 64, 0U);
    fill(in, 1);
    EXPECT_TRUE(invert(in, out) == size && is_inverted(out, 1));
    fill(in, 2);
    EXPECT_TRUE(invert.submit(in, out).get() == size && is_inverted(out, 2));
    for (const Buffer& reply : {invert(in), invert.submit(in).get()}) {
      EXPECT_TRUE(reply.size() == size && is_inverted(reply, 2));
    }
  }
  EXPECT_EQ(lease.function("echo")(std::string("text")).text(), "text");
}

TEST(Calls, AGibibyteGoesEachWay) {
  constexpr std::size_t kSize = (1U << 30) + 3;
  const Lease lease = Client().lease({.code = functions("probe"), .memory = 4ULL << 30});
  const Buffer in = lease.buffer(kSize);
  fill(in, 3);
  const Buffer out = lease.function("invert")(in);
  EXPECT_TRUE(out.size() == kSize && is_inverted(out, 3));
}

TEST(Calls, ThreadsAndPipelinesUseEveryWorkerOnEveryNode) {
  const Lease lease = lease_of(4);
  const Function sleep = lease.function("sleep");
  const auto gather = [&] {
    std::vector<PendingBuffer> calls(8);
    for (PendingBuffer& call : calls) call = sleep.submit(bytes_of("20"));
    std::set<int> pids;
    for (PendingBuffer& call : calls) pids.insert(std::stoi(std::string(call.get().text())));
    return pids;
  };
  auto other = std::async(std::launch::async, gather);
  std::set<int> used = gather();
  used.merge(other.get());

  std::set<int> pids;
  std::set<std::string> nodes;
  for (const WorkerInfo& worker : lease.workers()) {
    pids.insert(worker.pid);
    nodes.insert(worker.node);
  }
  EXPECT_EQ(used, pids);
  EXPECT_EQ(nodes.size(), 2U);
}

TEST(Calls, ACrashFailsOnlyTheRunningCallAndSaysHow) {
  const Lease lease = lease_of(1);
  const std::string node = lease.workers().at(0).node;
  for (const auto& [how, said] :
       {std::pair("segv", "SIGSEGV"), std::pair("abort", "SIGABRT"),
        std::pair("exit", "exited with status 3"), std::pair("thread", "from a thread")}) {
    const Pending crash = lease.function("crash").submit(bytes_of(how), {});
    PendingBuffer behind = lease.function("count").submit({});
    EXPECT_FAILS(crash.get(), worker_crashed, "'crash' on " + node, said, "my last words");
    EXPECT_EQ(behind.get().text(), "1");
  }
}

TEST(Calls, DestroyingAnUnfinishedCallCancelsIt) {
  const Folder folder;
  const std::string marker = folder / "started";
  const Lease lease = lease_of(1);
  const int first = lease.workers().at(0).pid;
  {
    const Pending endless = lease.function("spin").submit(bytes_of(marker), {});
    ASSERT_TRUE(eventually([&] { return std::filesystem::exists(marker); }));
    EXPECT_FALSE(endless.ready());
    EXPECT_FALSE(endless.wait_for(10ms));
  }
  EXPECT_FALSE(is_alive(first));
  EXPECT_EQ(lease.function("echo")("next").text(), "next");
}

TEST(Calls, AnotherThreadCanCancelTheCallThatOneWaitsFor) {
  const Lease lease = lease_of(1);
  const Pending endless = lease.function("spin").submit(bytes_of("/dev/null"), {});
  auto waiter = std::async(std::launch::async, [&] { endless.get(); });
  endless.cancel();
  EXPECT_FAILS(waiter.get(), cancelled);
}

/// The cancelled call's length is swept across the moment at which its worker would be stopped.
TEST(Calls, CancellingOneNeverFailsTheNext) {
  const Lease lease = lease_of(1);
  const Function sleep = lease.function("sleep");
  for (int milliseconds = 96; milliseconds < 106; ++milliseconds) {
    const std::string length = std::to_string(milliseconds);
    sleep("0");
    const PendingBuffer unwanted = sleep.submit(bytes_of(length));
    PendingBuffer next = sleep.submit(bytes_of("30"));
    unwanted.cancel();
    EXPECT_FALSE(next.get().empty());
  }
}

TEST(Calls, OnePastItsTimeoutFailsAloneAndWritesNothingLater) {
  const Lease lease = lease_of(1);
  const std::string node = lease.workers().at(0).node;
  const Buffer out = lease.buffer(kMiB);
  lease.function("print")("before the loop\n");
  const Pending endless =
      lease.function("scribble", {.timeout = 300ms}).submit(bytes_of("1048576 3600000"), out);
  // Its own time begins when its turn comes.
  PendingBuffer behind = lease.function("count", {.timeout = 250ms}).submit({});
  EXPECT_FAILS(endless.get(), timed_out, "'scribble' on " + node, "300 ms", "before the loop");
  std::ranges::fill(out, std::byte{0});
  EXPECT_EQ(behind.get().text(), "1");
  EXPECT_TRUE(is_all(out, std::byte{0}));
  // The smallest synchronous calls take a path of their own.
  EXPECT_FAILS(lease.function("spin", {.timeout = 20ms})(bytes_of("/dev/null"), {}), timed_out);
}

TEST(Calls, OneRunsAgainOnlyAsOftenAsItMay) {
  const Folder folder;
  const Lease lease = lease_of(1);
  EXPECT_FAILS(lease.function("flaky")(folder / "none"), worker_crashed);
  EXPECT_FAILS(lease.function("flaky", {.retries = 1})(folder / "one"), worker_crashed,
               "try 2 of 2");
  EXPECT_EQ(lease.function("flaky", {.retries = 9})(folder / "nine").text(), "third time lucky");
  EXPECT_EQ(lease.function("read")(folder / "none").text(), "try\n");
  EXPECT_EQ(lease.function("read")(folder / "nine").text(), "try\ntry\ntry\n");
  // A function's own error is its answer.
  EXPECT_FAILS(lease.function("fail", {.retries = 9})("no"), function_failed);
}

TEST(Calls, RunningOutOfMemoryFailsOnlyThatCall) {
  const Lease lease = Client().lease({.code = functions("probe"), .memory = 200 * kMiB});
  const Pending greedy = lease.function("hoard").submit(bytes_of("400"), {});
  const Pending modest = lease.function("hoard").submit(bytes_of("20"), {});
  EXPECT_FAILS(greedy.get(), out_of_memory, "'hoard' on", "200 MiB");
  EXPECT_EQ(modest.get(), 0U);
}

TEST(Calls, AnEarlierShortageOfMemoryIsNotBlamedForALaterFault) {
  const Lease lease = Client().lease({.code = functions("probe"), .memory = 200 * kMiB});
  EXPECT_FAILS(lease.function("reserve")("1000000000000000"), out_of_memory, "std::bad_alloc");
  EXPECT_FAILS(lease.function("crash")("abort"), worker_crashed, "SIGABRT");
}

TEST(Calls, RepliesInTheCallersBuffersDoNotCountAgainstTheWorker) {
  const Lease lease = Client().lease({.code = functions("probe"), .memory = 128 * kMiB});
  std::vector<Buffer> kept;
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(lease.function("scribble")(bytes_of("16777216 0"),
                                         kept.emplace_back(lease.buffer(16 * kMiB))),
              16 * kMiB);
  }
}

TEST(Calls, MisuseIsAnErrorAndNotACrash) {
  Lease lease = lease_of(1);
  EXPECT_FAILS(lease.function("ecko"), unknown_function, "Did you mean 'echo'", "invert");
  EXPECT_FAILS(Pending().get(), invalid_argument);
  PendingBuffer call = lease.function("echo").submit({});
  call.get();
  EXPECT_FAILS(call.get(), invalid_argument, "taken already");
  const Lease other = std::move(lease);
  EXPECT_FAILS(lease.buffer(1), invalid_argument, "moved");  // NOLINT(bugprone-use-after-move)
}

}  // namespace
}  // namespace fallow::test
