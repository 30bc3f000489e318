#include <numeric>
#include <random>

#include "benchmarks/measure/pairs.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using bench::summarise;
using Runs = std::vector<bench::Run>;

TEST(Statistics, QuantilesAreThoseOfAllSamplesAndATailNeedsEnoughOfThem) {
  Runs runs(10, bench::Run(1000));
  for (std::size_t i = 0; i < runs.size(); ++i) std::iota(runs[i].begin(), runs[i].end(), 1000 * i);
  const bench::Summary all = summarise(runs);
  EXPECT_EQ(std::tuple(all.samples, all.median.value, all.p99->value, all.p999->value),
            std::tuple(10'000U, 5000, 9900, 9990));
  EXPECT_FALSE(summarise({runs[0]}).p999);
  EXPECT_FALSE(summarise({{1, 2, 3}}).p99);
  EXPECT_EQ(summarise({}).samples, 0U);
}

// An interval that took the samples for independent would hold the truth about one time in six.
TEST(Statistics, AnIntervalHoldsTheTrueMedianEvenIfEachRunHasALevelOfItsOwn) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::normal_distribution<double> noise;
  int held = 0;
  for (int trial = 0; trial < 100; ++trial) {
    Runs runs(30, bench::Run(20));
    for (bench::Run& run : runs)
      std::ranges::generate(
          run, [&, level = 100 + 10 * noise(random)] { return level + noise(random); });
    const bench::Estimate median = summarise(runs).median;
    held += median.low <= 100 && 100 <= median.high ? 1 : 0;
    EXPECT_LT(median.high - median.low, 20);
  }
  EXPECT_GE(held, 88);
}

TEST(Statistics, ARatioIsUnmovedByWhatSlowsBothSides) {
  const bench::Ratio ratio =
      bench::ratio_of({{2, 2, 99}, {20}, {200}, {1}, {2000}}, {{1}, {10}, {100}, {50}, {1000}});
  EXPECT_EQ(std::tuple(ratio.median.value, ratio.pairs), std::tuple(2, 5U));
}

TEST(Statistics, PairsTakeTurnsToGoFirstAndStayPairsWhenThinnedOut) {
  std::string order;
  const auto side = [&](char name) {
    return [&, name] {
      order += name;
      return bench::Run(32, std::floor(static_cast<double>(order.size() - 1) / 2));
    };
  };
  bench::alternate(0s, side('a'), side('b'));
  EXPECT_EQ(order, "abbaabbaab");
  for (Duration length = 1ms; order.size() < 10'000; length *= 2) {
    order.clear();
    const bench::Pairs pairs = bench::alternate(length, side('a'), side('b'));
    EXPECT_EQ(pairs.product, pairs.baseline);
    EXPECT_LE(pairs.product.size(), 1024U);
  }
}

}  // namespace
}  // namespace fallow::test
