#include "client/tools/run/items.hpp"

#include <random>

#include "common/base/text.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using SourceKind = cli::ItemOptions::Source::Kind;
using Strings = std::vector<std::string>;

/// Each item's words, with '|' between them.
Strings commands_from(const cli::ItemOptions& options, const std::string& file = "") {
  const cli::Items items(options, {{"f", file}});
  Strings commands;
  for (std::size_t i = 0; i < items.count(); ++i) commands.push_back(join(items.words(i), "|"));
  return commands;
}

std::string for_line(const std::string& line, const Strings& command) {
  return commands_from({{{SourceKind::lines, "f"}}, command}, line).at(0);
}

Strings for_table(const std::string& text, const Strings& command, cli::TableOptions table = {}) {
  return commands_from({{{SourceKind::table, "f"}}, command, table}, text);
}

Strings for_array(const std::string& text) {
  return commands_from({{{SourceKind::array, text}}, {"{}"}});
}

TEST(Items, ArraysAreSlurms) {
  EXPECT_THAT(for_array("0-2"), ElementsAre("0", "1", "2"));
  EXPECT_THAT(for_array("9,1,3,5-9:2%2"), ElementsAre("1", "3", "5", "7", "9"));
  EXPECT_THAT(for_array("[1-4:2, 6]"), ElementsAre("1", "3", "6"));
  EXPECT_THAT(for_array("18446744073709551614-18446744073709551615:5"),
              ElementsAre("18446744073709551614"));
  for (const char* bad : {"", "a", "1-", "-1", "5-1", "1-5:0", "1:2", "1,,2", "1-5%", "1.5",
                          "1-2-3", "0-18446744073709551615", "1-10000001"})
    EXPECT_FAILS(for_array(bad), invalid_argument, "--array", "1-100");
  const cli::Items items({{{SourceKind::array, "10-30:10%2"}}, {"{#}"}}, {});
  EXPECT_EQ(items.most_at_once(), 2);
  EXPECT_EQ(items.number(2), 30U);
  EXPECT_THAT(items.words(2), ElementsAre("3"));
  EXPECT_THAT(items.variables(2), ElementsAre("SLURM_ARRAY_TASK_ID=30"));
}

TEST(Items, WithOneListOtherProgramsKeepTheirBraces) {
  for (const std::string word : {"{print $1}", "echo ${1} ${#} ${.}", "a{1}", "a{1,2}", "{name}",
                                 "{{.}}", "{{.Name}}", R"(\{#})", "{1.}", "{", "}{", ""}) {
    EXPECT_EQ(for_line("x", {"t", word}), "t|" + word + "|x");
    EXPECT_EQ(for_line("x", {"t", "{}", word}), "t|x|" + word);
  }
  EXPECT_EQ(for_line("x", {"{{}}", "${}", R"(\{})", "{a{}}"}), R"({x}|$x|\x|{ax})");
}

TEST(Items, PlaceholdersTakePathsApart) {
  const Strings parts{"{.}", "{/}", "{//}", "{/.}", "{#}"};
  EXPECT_EQ(for_line("\na.d/b.tar.gz", parts), "a.d/b.tar|b.tar.gz|a.d|b.tar|2");
  EXPECT_EQ(for_line("a.d/b", parts), "a.d/b|b|a.d|b|1");
  EXPECT_EQ(for_line(".rc", parts), ".rc|.rc|.|.rc|1");
  EXPECT_EQ(for_line("/a.c", parts), "/a|a.c|/|a|1");
  EXPECT_EQ(for_line("a/b/", parts), "a/b|b|a|b|1");
  EXPECT_EQ(for_line("../..", parts), "../..|..|..|..|1");
}

TEST(Items, AValueIsNotLookedIntoAgain) {
  EXPECT_EQ(for_line("{} {#}", {"{}{#}{}"}), "{} {#}1{} {#}");
  EXPECT_THAT(for_table("a,b\n{b},{a}", {"{a}{b}"}), ElementsAre("{b}{a}"));
}

TEST(Items, BracesCanBePassedOn) {
  EXPECT_THAT(for_table("a\nx", {"{a}", "{{}}", "{{a}}", "{{other}}", "${a}", "${HOME}",
                                 "{print $1}", "{1..3}", "{a,b}", R"({"k":{a}})"}),
              ElementsAre(R"(x|{}|{a}|{other}|${a}|${HOME}|{print $1}|{1..3}|{a,b}|{"k":x})"));
  EXPECT_THAT(commands_from({{{SourceKind::lines, "f"}}, {"{}", "{.}", "<@>"}, {}, "@"}, "x"),
              ElementsAre("{}|{.}|<x>"));
}

TEST(Items, ListsGiveEveryCombination) {
  const cli::ItemOptions options{{{SourceKind::table, "f"}, {SourceKind::array, "1-2"}},
                                 {"{b/.}", "{3}", "{#}", "<{}>", "{}"}};
  EXPECT_THAT(commands_from(options, "a,b\nw,d/x.c\ny,z"),
              ElementsAre("x|1|1|<w d/x.c 1>|w|d/x.c|1", "x|2|2|<w d/x.c 2>|w|d/x.c|2",
                          "z|1|3|<y z 1>|y|z|1", "z|2|4|<y z 2>|y|z|2"));
  EXPECT_THAT(commands_from(options, ""), IsEmpty());
  EXPECT_FAILS(commands_from({{3, {SourceKind::array, "1-1000"}}, {"t"}}), invalid_argument,
               "combinations");
}

TEST(Items, ATableMeansTheSameHoweverItWasSaved) {
  const std::string clean = "id,file\né,\"a, \"\"b\"\"\nc\"\n007,1;5\n";
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char16_t unit : std::u16string(u"id\tfile\r\né\t\"a, \"\"b\"\"\r\nc\"\r\n007\t1;5")) {
    little += {static_cast<char>(unit), '\0'};
    big += {'\0', static_cast<char>(unit)};
  }
  for (const std::string& text :
       Strings{clean, "\xEF\xBB\xBF" + clean, replace_all(clean, "\n", "\r\n"),
               replace_all(clean, "\n", "\r"), little, big, "Samples of May,\n\n" + clean,
               "sep=;\n\"id\";\"file\"\né;\"a, \"\"b\"\"\nc\"\n007;\"1;5\"",
               "\n ID ; File ;;\n;;;\né; \"a, \"\"b\"\"\nc\";;\n\n007; \"1;5\"\n;;;\nID;File\n"})
    EXPECT_THAT(for_table(text, {"{id}", "{file}", "{#}"}),
                ElementsAre("é|a, \"b\"\nc|1", "007|1;5|2"))
        << text;
  EXPECT_THAT(for_table("a,b,,\n x ,5\" disk,,\n,y,,", {"t"}, {.has_header = true}),
              ElementsAre("t| x |5\" disk", "t||y"));
  EXPECT_THAT(for_table("n;dose, mg\n1;0,5", {"{dose, mg}"}), ElementsAre("0,5"));
}

TEST(Items, AnyValueSurvivesATable) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): it must be repeatable.
  constexpr std::string_view kBytes = "a1,;\t\n\" {}\\'";
  for (int round = 0; round < 500; ++round) {
    const char separator = kBytes[2 + random() % 3];
    std::string text = std::string("key") + separator + "value\n";
    Strings values(1 + random() % 4);
    for (std::string& value : values) {
      while (random() % 5 != 0) value += kBytes[random() % kBytes.size()];
      const bool is_plain = value.find_first_of({separator, '\n', '"'}) == std::string::npos;
      text += std::string("k") + separator +
              (is_plain ? value : '"' + replace_all(value, "\"", "\"\"") + '"') + "\n";
    }
    ASSERT_EQ(for_table(text, {"{value}"}), values) << text;
  }
}

TEST(Items, TheFirstRowIsNeverGuessedAway) {
  EXPECT_THAT(for_table("name,size\na,1", {"{1}"}), ElementsAre("a"));
  for (const char* text : {"a,1\nb,2", "a,x\nb,y", "a,NA\nb,2"})
    EXPECT_FAILS(for_table(text, {"{1}"}), invalid_argument, "--header or --no-header");
  EXPECT_THAT(for_table("a,x\nb,y", {"{2}"}, {.has_header = false}), ElementsAre("x", "y"));
  EXPECT_THAT(for_table("a,x\nb,y", {"{2}"}, {.has_header = true}), ElementsAre("y"));
}

TEST(Items, WhatATableLeavesInDoubtIsRefused) {
  EXPECT_FAILS(for_table("sample,n\na,1", {"{smaple}"}), invalid_argument, "mean {sample}?");
  EXPECT_FAILS(for_table("dose (mg),n\na,1", {"{dose (ml)}"}), invalid_argument, "{dose (mg)}");
  EXPECT_FAILS(for_table("a,b\nx,1", {"{3}"}), invalid_argument, "2 values: 'a, b'", "{{3}}");
  EXPECT_FAILS(for_table("a,a,b\n1,2,3", {"{a}"}), invalid_argument, "{1} or {2}");
  EXPECT_FAILS(for_table("a,b\n\"1\n\",2\n1,2,3", {"{a}"}), invalid_argument, "line 4", "3 values");
  EXPECT_FAILS(for_table("a,b\n1,2\n1", {"{b}"}), invalid_argument, "line 3", "before column 2");
  EXPECT_FAILS(for_table("a,b\n1,2\n\"1,2\n3,4", {"{a}"}), invalid_argument, "line 3", "quote");
  EXPECT_FAILS(for_table("a,b\n1,M\xFCller", {"{b}"}), invalid_argument, "line 2", "not UTF-8");
  EXPECT_FAILS(for_table("a,b;c\n1,2;3", {"{1}"}), invalid_argument, "--separator");
  EXPECT_FAILS(for_table("a\n0,5", {"{a}"}), invalid_argument, "--separator");
  EXPECT_THAT(for_table("a\n0,5", {"{a}"}, {.separator = ';'}), ElementsAre("0,5"));
  EXPECT_THAT(for_table("a,b,b\n1,\xFC\n2", {"{a}"}), ElementsAre("1", "2"));
}

}  // namespace
}  // namespace fallow::test
