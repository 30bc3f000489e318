#include "common/net/host_list.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(HostList, NamesComeOnceAndInOrderHoweverTheyAreTyped) {
  EXPECT_THAT(read_hosts({"n[08-10], b", "me@a\r\nb,"}, "it"),
              ElementsAre("n08", "n09", "n10", "b", "me@a"));
  EXPECT_THAT(read_hosts({"r[1-2]g[0,3]"}, "it"), ElementsAre("r1g0", "r1g3", "r2g0", "r2g3"));
  EXPECT_THAT(read_hosts({}, "it"), IsEmpty());
}

TEST(HostList, OneThatIsMalformedEmptyOrHugeIsRefused) {
  for (const char* list :
       {"n[1-", "n[3-1]", "n[a]", "", " , ", "n[1-4000000000]", "n[1-99]x[1-99]"})
    EXPECT_FAILS(read_hosts({list}, "--hosts"), invalid_argument, "--hosts", "n[01-16]");
}

}  // namespace
}  // namespace fallow::test
