#include "executor/grant/environment.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using executor::needs_fresh_start;
using executor::worker_environment;

TEST(WorkerEnvironment, TheCallersJobAndDevicesAreLeftOutAndThreadsFollowTheCores) {
  EXPECT_THAT(worker_environment(
                  {"A=1", "SLURM_JOB_ID=5", "PMIX_RANK=0", "CUDA_VISIBLE_DEVICES=0",
                   "SLINGSHOT_VNIS=3", "OMP_PLACES={7}", "MKL_NUM_THREADS=1", "OMP_NUM_THREADS="},
                  {}, 4),
              testing::UnorderedElementsAre("A=1", "MKL_NUM_THREADS=1", "OMP_NUM_THREADS=4",
                                            "OPENBLAS_NUM_THREADS=4", "BLIS_NUM_THREADS=4"));
}

TEST(WorkerEnvironment, OnlyADifferenceThatTheLoaderSeesCostsAFreshStart) {
  const Environment spare = executor::spare_environment({"TOKEN=x", "LD_LIBRARY_PATH=/site"});
  EXPECT_THAT(spare, ElementsAre("LD_LIBRARY_PATH=/site"));
  EXPECT_FALSE(needs_fresh_start(worker_environment({"A=1"}, spare, 1), spare));
  EXPECT_FALSE(needs_fresh_start(worker_environment({"LD_LIBRARY_PATH=/site"}, spare, 1), spare));
  EXPECT_FALSE(needs_fresh_start(worker_environment({"LD_PRELOAD="}, {}, 1), {}));
  const Environment own = worker_environment({"LD_LIBRARY_PATH=/mine"}, spare, 1);
  EXPECT_THAT(own, testing::Contains("LD_LIBRARY_PATH=/mine:/site"));
  EXPECT_TRUE(needs_fresh_start(own, spare));
}

}  // namespace
}  // namespace fallow::test
