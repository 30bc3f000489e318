// On the kernel's own cgroups. The guest runs it too, since it has version 2.
#include "executor/sandbox/cgroups.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/affinity.hpp"
#include "common/base/process.hpp"
#include "tests/support/support.hpp"

namespace fallow::executor {
namespace {

constexpr Bytes kResident = 32 * kMiB;

class Freezer : public testing::Test {
 protected:
  void SetUp() override {
    try {
      groups_ = Cgroups::make();
    } catch (const Error& why) {
      if (environment_variable("CI")) throw;
      GTEST_SKIP() << why.what();
    }
    groups_.add(1);
    groups_.limit(1, allowed_cpus(), 4 * kResident);
    child_ = fork();
    if (child_ != 0) return;
    groups_.enter(1);
    for (const std::string memory(kResident, 'x');; *steps_ += memory.size()) usleep(100);
  }
  void TearDown() override {
    groups_.remove_all();
    if (child_ > 0) waitpid(child_, nullptr, 0);
  }

  void freeze() const {
    groups_.set_frozen(1, true);
    ASSERT_TRUE(test::eventually([&] { return groups_.is_frozen(1); }));
  }

  Cgroups groups_;
  pid_t child_ = 0;
  std::atomic<std::uint64_t>* steps_ = static_cast<std::atomic<std::uint64_t>*>(
      mmap(nullptr, sizeof *steps_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

TEST_F(Freezer, AFrozenWorkerKeepsItsMemoryAndGoesOnOrCanBeKilled) {
  ASSERT_TRUE(groups_.can_freeze(1));
  ASSERT_TRUE(test::eventually([&] { return *steps_ > 0; }));
  freeze();
  const std::uint64_t before = *steps_;
  EXPECT_NEAR(static_cast<double>(groups_.resident_memory_of(1)), 1.25 * kResident,
              kResident / 4.0);
  usleep(50'000);
  EXPECT_EQ(*steps_, before);
  groups_.set_frozen(1, false);
  EXPECT_TRUE(test::eventually([&] { return *steps_ > before; }));
  freeze();
  groups_.kill_frozen(1);
  EXPECT_TRUE(test::eventually([&] { return groups_.processes_of(1).empty(); }));
}

}  // namespace
}  // namespace fallow::executor
