#include "benchmarks/report/changes.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using bench::Changes;
using bench::Report;

bench::Chapter empty_chapter(const std::string& name) {
  return {name, "", "workers", bench::Unit::number};
}

/// One case, which takes `ratio` times as long as a baseline of `nanoseconds`.
Report report_with(double ratio, double nanoseconds = 100) {
  bench::Result result{.name = "echo",
                       .place = {"tcp", "n1", false, "0", "1"},
                       .bytes = 8,
                       .x = 2,
                       .baseline = "socket"};
  result.samples = {{5, bench::Run(200, ratio * nanoseconds)}, {5, bench::Run(200, nanoseconds)}};
  result.figures = {{"best rate", ratio, bench::Unit::bytes_per_second}, {"calls", 7}};
  result.sum_up();
  Report report{
      "fallow-bench latency", "today", {{"flags", "-O2"}}, {{"cpus", "8"}, {"host", "a"}}};
  report.chapters.push_back(empty_chapter("latency"));
  report.chapters[0].results.push_back(result);
  return report;
}

Report repeated(std::initializer_list<double> ratios) {
  std::vector<Report> reports;
  for (const double ratio : ratios) reports.push_back(report_with(ratio));
  return combine(reports);
}

TEST(BenchReport, JsonIsReadBackWhole) {
  const std::string text = as_json(repeated({1.1, 1.3}), true);
  const Report again = bench::from_json(text, empty_chapter);
  EXPECT_EQ(as_json(again, true), text);
  EXPECT_EQ(as_table(again), as_table(repeated({1.1, 1.3})));
  EXPECT_FAILS(bench::from_json("{\"format\": 1}", empty_chapter), invalid_argument, "command");
  EXPECT_FAILS(bench::from_json("{\"format\": 2}", empty_chapter), invalid_argument, "later");
}

TEST(BenchReport, RepeatsGiveTheIntervalOfStudentsT) {
  const bench::Result all = repeated({1, 2, 4}).chapters.at(0).results.at(0);
  EXPECT_EQ(all.invocations, 3U);
  EXPECT_NEAR(all.ratio.median.value, 2, 1e-9);
  // 2 ^ (1 +- 4.303 / sqrt(3))
  EXPECT_NEAR(all.ratio.median.low, 0.3574, 1e-3);
  EXPECT_NEAR(all.ratio.median.high, 11.192, 1e-2);
  EXPECT_NEAR(all.times.p99.value().value, 200, 1e-6);
  EXPECT_EQ(all.figures.at(0).value, 2);
}

TEST(BenchReport, AChangeCountsOnlyBeyondTheNoise) {
  const Report steady = repeated({1.00, 1.01, 0.99});
  EXPECT_EQ(Changes(steady, repeated({1.10, 1.11, 1.09})).slower, 1U);
  EXPECT_EQ(Changes(repeated({1.10, 1.11, 1.09}), steady).faster, 1U);
  EXPECT_EQ(Changes(steady, repeated({0.9, 1.5, 1.2})).slower, 0U);
  EXPECT_EQ(Changes(report_with(1), report_with(1.1)).slower, 0U);
  EXPECT_THAT(Changes(report_with(1), report_with(1.5)).text, HasSubstr("+50%"));
  const Changes on_a_slower_day(report_with(1, 100), report_with(1, 300));
  EXPECT_TRUE(on_a_slower_day.compared == 1 && on_a_slower_day.slower == 0);
}

TEST(BenchReport, WhatSpoilsAFigureIsACaution) {
  EXPECT_THAT(report_with(1).cautions(), testing::IsEmpty());
  for (const auto& [name, value, said] : {std::tuple("busy cpus", "7.5", "7.5 of the 8 CPUs"),
                                          {"stolen percent", "20", "took 20%"},
                                          {"governor", "powersave", "powersave"},
                                          {"clock", "hpet", "hpet"}}) {
    Report here = report_with(1);
    here.client[name] = value;
    EXPECT_THAT(bench::combine({report_with(1), here}).cautions(), ElementsAre(HasSubstr(said)));
    Report there = report_with(1);
    there.nodes["n1"] = {{"host", "b"}, {"cpus", "8"}, {name, value}};
    EXPECT_THAT(there.cautions(), ElementsAre(HasSubstr(said)));
  }
  Report debug = report_with(1);
  debug.versions["flags"] = "-g";
  EXPECT_THAT(debug.cautions(), ElementsAre(HasSubstr("without optimisation")));
}

}  // namespace
}  // namespace fallow::test
