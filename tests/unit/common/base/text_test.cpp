#include "common/base/text.hpp"

#include "common/base/affinity.hpp"
#include "common/cli/table.hpp"
#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

TEST(Text, ControlCharactersAndBrokenUtf8AreEscaped) {
  EXPECT_EQ(printable("a\x1b[2Jb\n"), "a\\x1b[2Jb\\x0a");
  EXPECT_EQ(printable("a\nb", "\n"), "a\nb");
  EXPECT_EQ(printable("gr\xc3\xbc\xc3\x9f \xf0\x9f\x8c\xbe"),
            "gr\xc3\xbc\xc3\x9f \xf0\x9f\x8c\xbe");
  EXPECT_EQ(printable("\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe2\x82"),
            R"(\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe2\x82)");
}

TEST(Text, WhatIsPrintableStaysAsItIs) {
  check_property([](const std::string& text) {
    const std::string once = printable(text);
    RC_ASSERT(printable(once) == once);
    RC_ASSERT(once.find_first_of(std::string("\n\r\x1b\0", 4)) == std::string::npos);
  });
}

TEST(Text, AMisspellingFindsItsWord) {
  EXPECT_EQ(nearest("Revers", {"count_words", "reverse"}), "reverse");
  EXPECT_EQ(nearest("transpose", {"count_words", "reverse"}), std::nullopt);
}

TEST(Text, CpusAreListedInRanges) { EXPECT_EQ(format_cpus({0, 1, 2, 5, 7, 8}), "0-2,5,7-8"); }

TEST(Text, CsvKeepsFormulasAndSeparatorsAsText) {
  Table table({"name", ">n"});
  table.add({"=cmd|'x'!A1", "-1"});
  table.add({"a,\"b\"\n", "2"});
  EXPECT_EQ(table.csv(), "name,n\r\n'=cmd|'x'!A1,-1\r\n\"a,\"\"b\"\"\\x0a\",2\r\n");
}

TEST(Text, ATableAlignsItsColumnsAndKeepsRowsOnOneLine) {
  Table table({"NAME", ">N"});
  table.add({"\xc3\xa9", "100"});
  table.add({"a\nb", "2"});
  EXPECT_EQ(table.text(), "NAME      N\n\xc3\xa9       100\na\\x0ab    2\n");
}

}  // namespace
}  // namespace fallow::test
