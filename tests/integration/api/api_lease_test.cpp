#include <sys/wait.h>

#include <fallow/client.hpp>
#include <future>
#include <set>

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

// These run under `fallow local`, with two nodes of two cores.

TEST(Leases, ReleasingEndsTheWorkersAndTheirCallsAndFreesTheCores) {
  const Client client;
  for (int round = 0; round < 3; ++round) {
    Lease lease = client.lease({.code = functions("probe"), .workers = 4, .wait = 30s});
    const auto workers = lease.workers();
    const Function spin = lease.function("spin");
    const Pending running = spin.submit(bytes_of("/dev/null"), {});
    lease.release();
    EXPECT_FAILS(running.get(), lease_ended, "released");
    EXPECT_FAILS(spin(""), lease_ended, "released");
    EXPECT_THAT(lease.workers(), IsEmpty());
    for (const WorkerInfo& worker : workers) EXPECT_FALSE(is_alive(worker.pid));
  }
}

TEST(Leases, ABufferOutlivesItsLeaseAndServesAnother) {
  const Buffer kept = Client().lease({.code = functions("probe")}).buffer(100'000);
  fill(kept, 1);
  EXPECT_TRUE(
      is_inverted(Client().lease({.code = functions("probe")}).function("invert")(kept), 1));
}

TEST(Leases, OneThatCannotFitWaitsAndOneThatNeverCanIsRefused) {
  const Client client;
  const std::string code = functions("probe");
  EXPECT_FAILS(client.lease({.code = code, .workers = 5}), never_fits, "at most 4");
  EXPECT_FAILS(client.lease({.code = code, .cores_per_worker = 3}), never_fits, "2 cores");
  Lease first = client.lease({.code = code, .workers = 2, .cores_per_worker = 2});
  EXPECT_FAILS(client.lease({.code = code, .wait = 50ms}), no_capacity, "0 of 4 cores");
  auto second = std::async(std::launch::async, [&] { return client.lease({.code = code}); });
  EXPECT_EQ(second.wait_for(100ms), std::future_status::timeout);
  first.release();
  EXPECT_EQ(second.get().function("echo")("mine").text(), "mine");
}

TEST(Leases, OneStartsAtItsMinimumAndGrowsAsCoresComeFree) {
  const Client client;
  Lease other = client.lease({.code = functions("probe"), .workers = 4});
  const Lease lease = client.lease({.code = functions("probe"), .workers = 3, .min_workers = 0});
  PendingBuffer early = lease.function("echo").submit(bytes_of("queued"));
  EXPECT_THAT(lease.workers(), IsEmpty());
  other.release();
  EXPECT_EQ(early.get().text(), "queued");
  EXPECT_TRUE(eventually([&] { return lease.workers().size() == 3; }));
}

TEST(Leases, CallsDoNotWaitForEverForAWorker) {
  const Client client;
  const Lease other = client.lease({.code = functions("probe"), .workers = 4});
  const Lease lease = client.lease({.code = functions("probe"), .min_workers = 0, .wait = 100ms});
  EXPECT_FAILS(lease.function("echo")(""), no_capacity, "no worker", "0 of 4 cores");
}

TEST(Leases, OneEndsAtItsTimeLimit) {
  const Lease lease = Client().lease({.code = functions("probe"), .time_limit = 4s});
  const int pid = lease.workers().at(0).pid;
  EXPECT_FAILS(lease.function("spin")("/dev/null"), lease_ended, "time limit");
  EXPECT_TRUE(eventually([&] { return !is_alive(pid); }));
  EXPECT_FAILS(lease.function("echo")(""), lease_ended, "time limit");
}

TEST(Leases, InitRunsInEachWorkerAndItsFailureFailsTheLease) {
  const Client client;
  const std::string code = functions("probe");
  const std::string large(100'000, 'i');
  const Lease lease = client.lease({.code = code, .init = large});
  EXPECT_EQ(lease.function("initial")("").text(), large);
  EXPECT_FAILS(lease.function("crash")(""), worker_crashed);
  EXPECT_EQ(lease.function("initial")("").text(), large);

  EXPECT_FAILS(client.lease({.code = code, .init = "fail"}), init_failed,
               "returned 1: told to fail");
  EXPECT_FAILS(client.lease({.code = code, .init = "throw"}), init_failed,
               "std::logic_error: told to throw");
  EXPECT_FAILS(client.lease({.code = code, .init = "crash"}), init_failed, "FALLOW_INIT",
               "SIGABRT");
  EXPECT_FAILS(client.lease({.code = code, .min_workers = 0, .wait = 1h, .init = "crash"})
                   .function("echo")(""),
               init_failed);
  EXPECT_FAILS(client.lease({.code = code, .init = "hang", .start_timeout = 200ms}), timed_out,
               "start_timeout");
}

TEST(Leases, AWorkerServesOneLeaseAndIsPinnedToItsCores) {
  for (int round = 0; round < 2; ++round) {
    const Lease lease =
        Client().lease({.code = functions("probe"), .environment = {"COLOUR=green"}});
    EXPECT_EQ(lease.function("count")("").text(), "1");
    const std::string cpu = std::to_string(lease.workers().at(0).cpus.at(0));
    EXPECT_THAT(std::string(lease.function("read")("/proc/self/status").text()),
                HasSubstr("Cpus_allowed_list:\t" + cpu));
    EXPECT_EQ(lease.function("shell")("echo $COLOUR $OMP_NUM_THREADS").text(), "green 1\n");
  }
}

TEST(Leases, AWarmWorkerSleepsAndAHotOneDoesNot) {
  const auto is_busy = [](const Lease& lease) {
    const int pid = lease.workers().at(0).pid;
    const Duration before = cpu_time_of(pid);
    std::this_thread::sleep_for(100ms);
    return cpu_time_of(pid) - before > 20ms;
  };
  const Client client;
  const Lease warm =
      client.lease({.code = functions("probe"), .polling = Polling::warm, .hot_for = 1h});
  warm.function("echo")("");
  EXPECT_TRUE(eventually([&] { return !is_busy(warm); }));
  const Lease hot =
      client.lease({.code = functions("probe"), .polling = Polling::hot, .hot_for = 1ms});
  EXPECT_TRUE(eventually([&] { return is_busy(hot); }));
}

TEST(Leases, OneThatCanUseNoTransportSaysWhyForEach) {
  EXPECT_FAILS(Client().lease({.code = functions("probe"), .transport = "fabric:efa"}),
               no_transport, "fabric:efa: ");
}

TEST(Leases, OneThatIsExtendedOutlivesItsFirstLimit) {
  const Lease lease = Client().lease({.code = functions("probe"), .time_limit = 4s});
  const int pid = lease.workers().at(0).pid;
  lease.extend(1h);
  EXPECT_GT(lease.time_left(), 59min);
  EXPECT_EQ(lease.function("sleep")("4200").text(), std::to_string(pid));
  EXPECT_FAILS(lease.extend(400 * 24h), never_fits, "this site allows");
}

TEST(Leases, OneWhoseLateWorkersCanNeverConnectFailsItsCallsAtOnce) {
  const Lease lease = Client().lease(
      {.code = functions("probe"), .min_workers = 0, .wait = 1h, .transport = "fabric:efa"});
  EXPECT_FAILS(lease.function("echo")(""), no_transport, "'echo' could not start");
}

TEST(Leases, AForkedChildThatEndsLeavesTheParentsWorkersCallsAndBuffersAlone) {
  std::optional<Lease> lease = Client().lease({.code = functions("probe")});
  Buffer large = lease->buffer(300 * kMiB);
  *large.data() = std::byte{42};
  PendingBuffer call = lease->function("sleep").submit(bytes_of("300"));
  const pid_t child = fork();
  if (child == 0) {
    call = {};
    large = {};
    lease.reset();
    _exit(0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(*large.data(), std::byte{42});
  EXPECT_FALSE(call.get().empty());
}

}  // namespace
}  // namespace fallow::test
