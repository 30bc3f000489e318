#include "executor/process/output.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using executor::Output;

TEST(WorkerOutput, ItComesInWholePrintableLines) {
  Output output;
  EXPECT_EQ(output.add("one\r\ntw"), "one\n");
  EXPECT_EQ(output.add("o \x1b[2J\n\nthree"), "two \\x1b[2J\n\n");
  EXPECT_EQ(output.finish(), "three\n");
  EXPECT_EQ(output.add(std::string(Output::kLongestLine + 1, 'x')).size(),
            Output::kLongestLine + 1);
}

TEST(WorkerOutput, AFloodPassesWholeAndItsEndIsKept) {
  Output output;
  std::size_t passed = 0;
  for (int i = 90'000; i < 100'000; ++i) passed += output.add(fmt::format("{:99}\n", i)).size();
  EXPECT_EQ(passed, 1'000'000);
  EXPECT_THAT(output.tail(),
              AllOf(HasSubstr("99990"), testing::EndsWith("99999"), Not(HasSubstr("99989"))));
}

}  // namespace
}  // namespace fallow::test
