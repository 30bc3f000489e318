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

TEST(WorkerOutput, ARedrawnLineIsProgressUntilTheWorkerMovesOn) {
  Output output;
  EXPECT_EQ(output.add("\r 10%\r\x1b[32m 20%\x1b[0m  "), "");
  EXPECT_EQ(output.progress(), " 20%\n");
  EXPECT_EQ(output.add("\n\rinner\x1b[A\r 30%"), "");
  EXPECT_EQ(output.settle(), "");
  EXPECT_EQ(output.progress(), " 30%\ninner\n");
  EXPECT_EQ(output.add("\n\r     \x1b[A\r100%\n"), "");
  EXPECT_EQ(output.settle(), "100%\n");
  EXPECT_EQ(output.progress(), "");
  EXPECT_EQ(output.add("after\n\rlast"), "after\n");
  EXPECT_EQ(output.finish(), "last\n");
}

TEST(WorkerOutput, BarsThatFollowEachOtherAllArriveInOrder) {
  Output output;
  std::string passed;
  std::string wanted;
  for (int i = 0; i < 100; ++i) {
    passed += output.add(fmt::format("\r0 of {0}\r{0} of {0}\n", i));
    wanted += fmt::format("{0} of {0}\n", i);
  }
  EXPECT_EQ(passed + output.finish(), wanted);
}

TEST(WorkerOutput, AReportThatTheWorkerHasOutlivedIsForgotten) {
  Output output;
  output.add("WARNING: ThreadSanitizer: data race\n    #0 add a.c:7\nSUMMARY: a.c:7\n");
  for (int i = 0; i < 15; ++i) output.add("working\n");
  EXPECT_THAT(output.tail(), HasSubstr("#0 add a.c:7"));
  for (int i = 0; i < 15; ++i) output.add("working\n");
  EXPECT_THAT(output.tail(), Not(HasSubstr("a.c")));
}

}  // namespace
}  // namespace fallow::test
