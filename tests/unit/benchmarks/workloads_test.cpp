#include "benchmarks/workloads/workload.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(Workloads, EachCheckPassesTheRightReplyAndNoSpoiltOne) {
  for (const bench::Workload* workload :
       {&bench::kThumbnail, &bench::kCompression, &bench::kPageRank, &bench::kSearch,
        &bench::kBlackScholes}) {
    SCOPED_TRACE(workload->name);
    const bench::Blob input = workload->make_input();
    bench::Blob reply(workload->room_for(input));
    reply.resize(workload->run(input, reply));
    EXPECT_TRUE(workload->is_right(input, reply));
    EXPECT_FALSE(workload->is_right(input, ByteView(reply).first(reply.size() / 32 * 16)));
    EXPECT_FALSE(workload->is_right(input, bench::Blob(reply.size())));
    std::fill_n(&reply[reply.size() / 2], 16, std::byte{0x3f});
    EXPECT_FALSE(workload->is_right(input, reply));
  }
}

TEST(Workloads, BlackScholesGivesTheTextbooksPrices) {
  const bench::Blob option = bench::blob_of(std::vector{100.0, 100.0, 0.05, 0.2, 1.0});
  bench::Blob prices(bench::kPriceBytes);
  bench::kBlackScholes.run(option, prices);
  EXPECT_NEAR(bench::values_in<double>(prices)[0], 10.4506, 1e-4);
  EXPECT_NEAR(bench::values_in<double>(prices)[1], 5.5735, 1e-4);
}

}  // namespace
}  // namespace fallow::test
