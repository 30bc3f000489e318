#include "executor/config/settings.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(ExecutorSettings, AWorkerTakesTheNearestNicAndEqualOnesTakeTurns) {
  executor::Settings settings;
  settings.lent.cores.resize(3);
  for (unsigned core = 0; core < 3; ++core) settings.lent.cores[core].domain = core;
  EXPECT_EQ(settings.worker_address(0, 0), "127.0.0.1");
  settings.nics = {{"a", {1}}, {"b", {0}}, {"c", {1}}};
  const auto turns_of = [&](unsigned core) {
    std::string taken;
    for (std::size_t turn = 0; turn < 4; ++turn) taken += settings.worker_address(core, turn);
    return taken;
  };
  EXPECT_EQ(turns_of(0), "bbbb");
  EXPECT_EQ(turns_of(1), "acac");
  EXPECT_EQ(turns_of(2), "abca");
}

}  // namespace
}  // namespace fallow::test
