// Calls reach workers, from any number of threads, and each ends once.
#include <deque>
#include <fstream>
#include <future>
#include <set>

#include "common/base/affinity.hpp"
#include "tests/integration/bare_worker.hpp"

namespace fallow::test {
namespace {

/// How often this process's progress thread has gone to sleep; 0 until it has started.
long progress_thread_sleeps() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string word;
    if (!(status >> word >> word) || word != "fallow-calls") continue;
    while (status >> word) {
      if (long count = 0; word == "voluntary_ctxt_switches:" && status >> count) return count;
    }
  }
  return 0;
}

class Dispatch : public EveryTransport {
 protected:
  /// Makes `count` calls with up to `depth` of them out, and returns how many were right.
  std::size_t pipeline(std::size_t count, std::size_t depth, std::uint64_t first_seed) {
    struct Item {
      std::array<std::byte, 24> input{};
      std::array<std::byte, 24> output{};
      std::unique_ptr<client::Call> call;
    };
    std::vector<Item> ring(depth);
    std::size_t right = 0;
    for (std::size_t i = 0; i < count + depth; ++i) {
      Item& item = ring[i % depth];
      if (item.call && finish(*item.call) == 24 && is_inverted(item.output, first_seed + i - depth))
        ++right;
      fill(item.input, first_seed + i);
      item.call = i < count ? submit("invert", item.input, item.output) : nullptr;
    }
    return right;
  }

  /// Makes `sleep` known as short, so that calls are sent behind the next one.
  void make_sleep_look_short() {
    std::array<std::byte, 16> pid{};
    ASSERT_TRUE(eventually([&] {
      for (int i = 0; i < 50; ++i) finish(*submit("sleep", bytes_of("0"), pid));
      return dispatcher().function_table().cost(number_of("sleep")) < 50us;
    }));
  }

  std::size_t one_by_one(std::size_t count, std::uint64_t first_seed) {
    std::array<std::byte, 8> input{};
    std::array<std::byte, 8> output{};
    std::size_t right = 0;
    for (std::uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
      fill(input, seed);
      if (call("invert", input, output) == 8 && is_inverted(output, seed)) ++right;
    }
    return right;
  }
};

/// Enough to wrap every 16-bit counter and to refill every queue thousands of times.
TEST_P(Dispatch, OneChannelCarriesOverAHundredThousandCalls) {
  const BareWorker& worker = add_worker();
  EXPECT_EQ(one_by_one(10'000, 0), 10'000U);
  EXPECT_EQ(pipeline(100'000, 40, 0), 100'000U);
  EXPECT_EQ(worker.calls_run(), 110'000U);
}

TEST_P(Dispatch, ManyThreadsShareFewWorkers) {
  most_queued = 8;
  add_worker();
  add_worker();
  std::vector<std::future<std::size_t>> threads;
  for (std::uint64_t i = 0; i < 6; ++i) {
    threads.push_back(std::async(std::launch::async, [this, i] {
      return i % 2 == 0 ? one_by_one(1000, i << 20) : pipeline(1000, 10 * i, i << 20);
    }));
  }
  for (auto& thread : threads) EXPECT_EQ(thread.get(), 1000U);
}

TEST_P(Dispatch, LongCallsSpreadOverTheWorkers) {
  for (int i = 0; i < 3; ++i) add_worker();
  std::array<std::array<char, 16>, 3> pids{};
  std::vector<std::unique_ptr<client::Call>> calls;
  for (auto& pid : pids)
    calls.push_back(submit("sleep", bytes_of("300"), std::as_writable_bytes(std::span(pid))));
  for (const auto& pending : calls) finish(*pending);
  EXPECT_EQ(std::set(pids.begin(), pids.end()).size(), 3U);
}

TEST_P(Dispatch, SubmittedCallsFinishWhileTheCallerDoesSomethingElse) {
  add_worker();
  std::vector<std::byte> input(100'000);
  std::vector<std::vector<std::byte>> outputs(40, input);
  fill(input, 1);
  std::vector<std::unique_ptr<client::Call>> calls;
  for (auto& output : outputs) calls.push_back(submit("invert", input, output));
  ASSERT_TRUE(eventually([&] { return std::ranges::all_of(calls, &client::Call::done); }));
  for (const auto& output : outputs) EXPECT_TRUE(is_inverted(output, 1));
}

TEST_P(Dispatch, ACallerThatSleepsHasItsReplyFoundWithNoTickingWhereALinkCanRing) {
  add_worker();
  ASSERT_TRUE(eventually([] { return progress_thread_sleeps() > 0; }));
  std::array<std::byte, 16> pid{};
  const auto call = submit("sleep", bytes_of("100"), pid);
  std::optional<long> before;
  ASSERT_TRUE(client::Dispatcher::await(
      std::array{&dispatcher()}, [&] { return call->done(); },
      [&](Duration most) {
        if (!before) before = progress_thread_sleeps();
        call->completion.park(most);
      },
      Clock::now() + 60s));
  EXPECT_GT(finish(*call), 0U);
  const long sleeps = before ? progress_thread_sleeps() - *before : 0;
  EXPECT_TRUE(sleeps < 12 || transport().starts_with("fabric")) << sleeps;
}

TEST_P(Dispatch, AFullQueueHoldsTheCallerBackUntilAWorkerComes) {
  most_queued = 4;
  dispatcher();
  std::atomic<int> submitted = 0;
  auto caller = std::async(std::launch::async, [&] {
    std::vector<std::unique_ptr<client::Call>> calls;
    for (; submitted < 20; ++submitted) calls.push_back(submit("echo", {}, {}));
    for (const auto& pending : calls) finish(*pending);
  });
  ASSERT_TRUE(eventually([&] { return submitted == 4; }));
  EXPECT_EQ(caller.wait_for(100ms), std::future_status::timeout);
  EXPECT_EQ(submitted, 4);
  const BareWorker& worker = add_worker();
  caller.get();
  EXPECT_EQ(worker.calls_run(), 20U);
}

TEST_P(Dispatch, AFailureOrAnExceptionEndsOnlyItsCall) {
  add_worker();
  EXPECT_EQ(call("count"), "1");
  EXPECT_FAILS(call("fail", "no \x1b[31m good"), function_failed,
               "'fail' on here returned 1: no \\x1b[31m good");
  EXPECT_FAILS(call("status", "42"), function_failed, "returned 42");
  EXPECT_FAILS(call("raise", "too far"), function_threw, "std::out_of_range: too far");
  EXPECT_THROW(call("raise", "too far"), std::out_of_range);
  EXPECT_FAILS(call("raise"), function_threw, "an exception of type int");
  EXPECT_EQ(call("fork"), "parent");
  EXPECT_EQ(call("count"), "2");
}

TEST_P(Dispatch, CallsBehindACrashRunElsewhere) {
  BareWorker& doomed = add_worker();
  // Short calls first, so that the rest are sent without waiting for each other.
  ASSERT_EQ(pipeline(200, 8, 0), 200U);
  const auto crash = submit("crash", bytes_of("abort"), {});
  std::array<std::array<std::byte, 8>, 20> outputs{};
  std::array<std::byte, 8> input{};
  fill(input, 5);
  std::vector<std::unique_ptr<client::Call>> calls;
  for (auto& output : outputs) calls.push_back(submit("invert", input, output));

  ASSERT_TRUE(eventually([&] { return crash->done() || !is_alive(doomed.pid()); }));
  retire(doomed, {ErrorCode::worker_crashed, "it died", doomed.calls_started()});
  EXPECT_FAILS(finish(*crash), worker_crashed, "'crash' on here failed");
  const BareWorker& other = add_worker();
  for (const auto& pending : calls) finish(*pending);
  for (const auto& output : outputs) EXPECT_TRUE(is_inverted(output, 5));
  EXPECT_EQ(other.calls_run(), outputs.size());
}

TEST_P(Dispatch, CancellingEndsAQueuedCallAndARunningOne) {
  const BareWorker& worker = add_worker();
  const auto running = submit("spin", bytes_of("/dev/null"), {});
  const auto queued = submit("count", {}, {});
  ASSERT_TRUE(eventually([&] { return worker.calls_started() == 1; }));
  dispatcher().cancel(*queued);
  EXPECT_FAILS(finish(*queued), cancelled, "before it started");
  EXPECT_TRUE(is_alive(worker.pid()));
  dispatcher().cancel(*running);
  EXPECT_FAILS(finish(*running), cancelled, "'spin' on here");
  EXPECT_FALSE(is_alive(worker.pid()));
}

TEST_P(Dispatch, CallsThatWereSentBehindALongOneMoveToAnIdleWorkerAndRunOnce) {
  BareWorker& busy = add_worker();
  make_sleep_look_short();
  const std::uint64_t calls_before = busy.calls_run();
  std::array<std::array<char, 16>, 4> pids{};
  std::vector<std::unique_ptr<client::Call>> calls;
  for (auto& pid : pids) {
    calls.push_back(submit("sleep", bytes_of(calls.empty() ? "3600000" : "0"),
                           std::as_writable_bytes(std::span(pid))));
  }
  ASSERT_NE(calls[1]->worker_slot, nullptr);
  const BareWorker& idle = add_worker();
  for (std::size_t i = 1; i < calls.size(); ++i) {
    finish(*calls[i]);
    EXPECT_EQ(pids.at(i).data(), std::to_string(idle.pid()));
  }
  EXPECT_EQ(busy.calls_run(), calls_before + 1);
  dispatcher().cancel(*calls[0]);
}

TEST_P(Dispatch, ACallBehindALongOneIsCancelledWithoutHarmingIt) {
  BareWorker& worker = add_worker();
  make_sleep_look_short();
  std::array<std::array<std::byte, 16>, 3> pids{};
  const auto ahead = submit("sleep", bytes_of("1500"), pids[0]);
  const auto unwanted = submit("sleep", bytes_of("3600000"), pids[1]);
  const auto last = submit("sleep", bytes_of("0"), pids[2]);
  ASSERT_NE(unwanted->worker_slot, nullptr);
  dispatcher().cancel(*unwanted);
  EXPECT_FAILS(finish(*unwanted), cancelled, "before it started");
  EXPECT_GT(finish(*ahead), 0U);
  EXPECT_GT(finish(*last), 0U);
  EXPECT_EQ(pids[0], pids[2]);
  EXPECT_EQ(pipeline(100, 8, 0), 100U);
  EXPECT_TRUE(is_alive(worker.pid()));
}

TEST_P(Dispatch, TheInputOfARecalledCallMayBeFreedWhileItsFirstWorkerIsBusy) {
  const BareWorker& worker = add_worker();
  make_sleep_look_short();
  std::array<std::byte, 16> pid{};
  const auto ahead = submit("sleep", bytes_of("1000"), pid);
  {
    const Mapping input = Mapping::anonymous(64 * kKiB);
    const auto unwanted = submit("sleep", input.bytes(), {});
    ASSERT_NE(unwanted->worker_slot, nullptr);
    dispatcher().cancel(*unwanted);
    EXPECT_FAILS(finish(*unwanted), cancelled, "before it started");
  }
  EXPECT_GT(finish(*ahead), 0U);
  EXPECT_EQ(call("pid"), std::to_string(worker.pid()));
}

TEST_P(Dispatch, LargeInputsOfAQuickFunctionAreEachRunOnceThoughTheyAreRecalled) {
  const BareWorker& worker = add_worker();
  const Mapping input = Mapping::anonymous(24 * kMiB);
  std::array<std::array<char, 16>, 8> counts{};
  std::vector<std::unique_ptr<client::Call>> calls;
  for (int i = 0; i < 50; ++i)
    finish(*submit("count", {}, std::as_writable_bytes(std::span(counts[0]))));
  for (auto& count : counts)
    calls.push_back(submit("count", input.bytes(), std::as_writable_bytes(std::span(count))));
  for (const auto& pending : calls) finish(*pending);
  EXPECT_EQ(std::set(counts.begin(), counts.end()).size(), counts.size());
  EXPECT_EQ(worker.calls_run(), 50 + counts.size());
}

TEST_P(Dispatch, ALargeReplyOutlivesTheCrashOfTheNextCall) {
  BareWorker& doomed = add_worker();
  ASSERT_EQ(pipeline(200, 8, 0), 200U);
  std::vector<std::byte> input(3 * kMiB);
  std::vector<std::byte> output(input.size());
  std::vector<std::byte> never(input.size());
  fill(input, 9);
  const auto first = submit("invert", input, output);
  const auto crash = submit("crash", bytes_of("abort"), {});
  const auto unread = submit("invert", input, never);
  ASSERT_TRUE(eventually([&] { return crash->done() || !is_alive(doomed.pid()); }));
  retire(doomed, {ErrorCode::worker_crashed, "it died", doomed.calls_started()});
  dispatcher().cancel(*unread);
  EXPECT_EQ(finish(*first), output.size());
  EXPECT_TRUE(is_inverted(output, 9));
}

TEST_P(Dispatch, ARetryGetsTheInputThatItsFirstTryWroteOver) {
  policy.retries = 1;
  BareWorker& first = add_worker();
  const transport::Block block = arena->allocate(kMiB);
  const std::string order = "1048576 400";
  std::ranges::copy(bytes_of(order), block.data());
  const auto pending = submit("scribble", {block.data(), order.size()}, {block.data(), kMiB});
  ASSERT_TRUE(eventually([&] { return first.calls_started() == 1; }));
  std::this_thread::sleep_for(50ms);
  first.kill();
  retire(first, {ErrorCode::worker_crashed, "it died", 1});
  add_worker();
  EXPECT_EQ(finish(*pending), kMiB);
}

TEST_P(Dispatch, AWorkerIsHotAndThenSleeps) {
  load.hot_for = 300ms;
  BareWorker& worker = add_worker();
  const int pid = worker.pid();
  call("echo");
  // Asleep means that whole spells pass in which it is never run.
  EXPECT_TRUE(eventually([&] {
    const Duration before = cpu_time_of(pid);
    std::this_thread::sleep_for(200ms);
    return cpu_time_of(pid) - before < 2ms;
  }));
  EXPECT_GT(worker.page().work({}, Clock::now()).polling, 0s);
  EXPECT_EQ(call("echo", "awake"), "awake");
}

/// Spinning against each other would take a time slice for each call: minutes, and the test's end.
TEST_P(Dispatch, HotWorkersThatShareACoreWithTheirClientGiveWay) {
  const std::vector<int> all = allowed_cpus();
  cpus = {all.front()};
  load.hot_for = kForever;
  const std::array pids{add_worker().pid(), add_worker().pid()};
  pin_to(cpus);
  const auto used = [&] { return cpu_time_of(pids[0]) + cpu_time_of(pids[1]); };
  constexpr std::size_t kCalls = 100;
  // The best of many rounds, since an emulated guest is also charged for the time that it is not
  // run.
  Duration least = kForever;
  for (int round = 0; round < 20 && least >= 2ms; ++round) {
    const Duration before = used();
    EXPECT_EQ(one_by_one(kCalls, 0), kCalls);
    least = std::min<Duration>(least, (used() - before) / kCalls);
  }
  EXPECT_LT(least, 2ms);
  pin_to(all);
}

TEST_P(Dispatch, AnRfaasFunctionGetsAPrivateInputAndAGuardedOutput) {
  load.code_path = functions("rfaas");
  load.abi = wire::Abi::rfaas;
  load.functions = {"fill", "increment"};
  BareWorker& worker = add_worker();
  const transport::Block block = arena->allocate(20'000);
  const ByteSpan input(block.data(), 10'000);
  const ByteSpan output(block.data() + 10'000, 10'000);
  std::ranges::fill(input, std::byte{1});
  EXPECT_EQ(call("increment", input, output), 10'000U);
  EXPECT_TRUE(is_all(input, std::byte{1}) && is_all(output, std::byte{2}));
  EXPECT_EQ(call("increment", "HAL"), "IBM");

  std::uint32_t count = 10'001;
  const ByteView order = std::as_bytes(std::span(&count, 1));
  EXPECT_FAILS(call("fill", order, output), reply_too_large, "10001 bytes", "10000 bytes");
  count = 100'000;
  const auto overrun = submit("fill", order, output);
  ASSERT_TRUE(eventually([&] { return overrun->done() || !is_alive(worker.pid()); }));
  retire(worker, {ErrorCode::worker_crashed, "it died"});
  EXPECT_THAT(worker.wait(), HasSubstr("SIGSEGV"));
  EXPECT_TRUE(is_all(output, std::byte{2}));
}

INSTANTIATE_TEST_SUITE_P(Transport, Dispatch, testing::ValuesIn(EveryTransport::transports()),
                         EveryTransport::label);

}  // namespace
}  // namespace fallow::test
