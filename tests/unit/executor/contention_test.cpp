#include <gmock/gmock.h>
#include <unistd.h>

#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "executor/contention/duty_cycle.hpp"
#include "executor/contention/resctrl.hpp"

namespace fallow::executor {
namespace {

TEST(DutyCycle, LeavesAJobLikeTheProbeTheSlowdownThatIsAllowed) {
  for (const double slowdown : {1.04, 1.2, 1.5}) {
    DutyCycle cycle;
    cycle.add(slowdown);
    const double share = cycle.share(1.03);
    EXPECT_NEAR(1 / (1 - share + share / slowdown), 1.03, 1e-9);
  }
}

TEST(DutyCycle, NeverStopsAWorkerForGood) {
  DutyCycle cycle;
  cycle.add(100);
  EXPECT_EQ(cycle.share(1.03), DutyCycle::kLeastShare);
  EXPECT_EQ(DutyCycle().share(1), DutyCycle::kLeastShare);
}

TEST(DutyCycle, TakesNoNoiseForContentionAndFollowsAChange) {
  DutyCycle cycle;
  for (int round = 0; round < 100; ++round) {
    cycle.add(round % 2 == 0 ? 0.8 : 1.25);
    EXPECT_EQ(cycle.share(1.03), 1);
  }
  for (int round = 0; round < 10; ++round) cycle.add(1.4);
  EXPECT_LT(cycle.share(1.03), 0.2);
  for (int round = 0; round < 16; ++round) cycle.add(1);
  EXPECT_EQ(cycle.share(1.03), 1);
}

TEST(DutyCycle, CountsContentionThatComesInBursts) {
  DutyCycle cycle;
  for (int round = 0; round < 16; ++round) cycle.add(round % 2 == 0 ? 1 : 1.6);
  EXPECT_LT(cycle.share(1.03), 0.2);
}

/// No virtual machine has resctrl, so these files stand in for it, laid out as the kernel's manual
/// says. CPUs 0 and 1 are on NUMA node 0, with a cache each; CPU 2 is on node 1.
class ResctrlFiles : public testing::Test {
 protected:
  ResctrlFiles() {
    for (const int cpu : {0, 1, 2}) {
      lent_.cores.push_back({{cpu}, cpu == 2 ? 1U : 0U});
      write_file(folder_.path() / fmt::format("cpu{}/cache/index3/id", cpu),
                 std::to_string(4 * cpu));
    }
    for (const char* cache : {"L3", "L3CODE", "L3DATA"})
      write_file(folder_.path() / "info" / cache / "min_cbm_bits", "1\n");
  }

  Resctrl make(const std::string& schemata) {
    write_file(folder_.path() / "info/MB/min_bandwidth", "10\n");
    write_file(folder_.path() / "group/schemata", schemata);
    return {{folder_.path(), folder_.path()}, "group", lent_, getpid()};
  }
  std::string read(const char* name) { return read_file(folder_.path() / "group" / name); }

  TemporaryFolder folder_;
  node::Topology lent_;
};

TEST_F(ResctrlFiles, WorkersAreLimitedOnlyOnTheNumaNodesThatHaveAJob) {
  Resctrl resctrl = make("    MB:0=100;4=100;8=100\n    L2:0=ff\n    L3:0=fffff;4=fffff;8=fffff\n");
  const std::string unlimited = "L3:0=fffff;4=fffff;8=fffff\nMB:0=100;4=100;8=100\n";
  EXPECT_EQ(read("tasks"), std::to_string(getpid()));
  EXPECT_EQ(read("schemata"), unlimited);
  resctrl.review({1});
  EXPECT_EQ(read("schemata"), "L3:0=3;4=3;8=fffff\nMB:0=10;4=10;8=100\n");
  resctrl.review({});
  EXPECT_EQ(read("schemata"), unlimited);
}

TEST_F(ResctrlFiles, BandwidthIsGivenInTheUnitOfTheProcessorOrOfTheMount) {
  make("MB:0=2048;8=2048\nL3CODE:8=ffff\nL3DATA:8=0ff0\n").review({2});
  EXPECT_EQ(read("schemata"), "L3CODE:8=3\nL3DATA:8=10\nMB:0=2048;8=16\n");
  make("MB:0=4294967295;8=4294967295\n").review({2});
  EXPECT_EQ(read("schemata"), "MB:0=4294967295;8=2048\n");
}

TEST_F(ResctrlFiles, OneThatCannotLimitBandwidthIsNotUsed) {
  EXPECT_THROW(Resctrl({folder_.path(), folder_.path()}, "group", lent_, getpid()), Error);
}

}  // namespace
}  // namespace fallow::executor
