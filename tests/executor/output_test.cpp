#include "executor/daemon/output.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using executor::Output;

TEST(WorkerOutput, ItComesInWholePrintableLines) {
  Output output;
  const Time now = Clock::now();
  EXPECT_EQ(output.add("one\r\ntw", now), "one\n");
  EXPECT_EQ(output.add("o \x1b[2J\n\nthree", now), "two \\x1b[2J\n\n");
  EXPECT_EQ(output.finish(), "three\n");
  EXPECT_EQ(output.add(std::string(Output::kLongestLine + 1, 'x'), now).size(),
            Output::kLongestLine + 1);
}

TEST(WorkerOutput, AFloodIsCutToTheRateButItsEndIsKept) {
  Output output;
  const Time start = Clock::now();
  std::string passed;
  for (int i = 0; i < 100'000; ++i)
    passed += output.add(fmt::format("{:99}\n", i), start + i * 100us);
  passed += output.finish();
  EXPECT_GT(passed.size(), Output::kBurst);
  EXPECT_LT(passed.size(), Output::kBurst + 10 * Output::kPerSecond);
  EXPECT_THAT(passed, HasSubstr("of output dropped: the limit is 64 KiB a second"));
  EXPECT_THAT(output.tail(),
              AllOf(HasSubstr("99990"), testing::EndsWith("99999"), Not(HasSubstr("99989"))));
}

}  // namespace
}  // namespace fallow::test
