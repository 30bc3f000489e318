#include "executor/cache/code_cache.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using executor::CodeCache;

CodeCache::Key key_of(std::string_view code, UserId user = 1) {
  return {user, sha256(code), code.size()};
}

std::unique_ptr<CodeCache::Claim> store(CodeCache& cache, std::string_view code) {
  auto claim = cache.claim(key_of(code), [] {});
  claim->upload(code);
  return claim;
}

TEST(CodeCache, CodeIsSuppliedOnceAndCannotBeChanged) {
  CodeCache cache(100, 100);
  store(cache, "library");
  const auto again = cache.claim(key_of("library"), [] {});
  ASSERT_TRUE(again->is_ready());
  EXPECT_EQ(file_size(again->fd()), 7U);
  EXPECT_EQ(pwrite(again->fd(), "x", 1, 0), -1);
}

TEST(CodeCache, KnowingADigestGivesNoRightToAnothersCode) {
  CodeCache cache(100, 100);
  store(cache, "library");
  EXPECT_TRUE(cache.claim(key_of("library", 2), [] {})->must_upload());
}

TEST(CodeCache, CodeThatIsNotWhatWasClaimedIsRefused) {
  CodeCache cache(100, 100);
  EXPECT_FAILS(cache.claim(key_of("library"), [] {})->upload("LIBRARY"), bad_code, "digest");
  EXPECT_FAILS(cache.claim(key_of("library"), [] {})->upload("library+"), protocol);
  EXPECT_TRUE(cache.claim(key_of("library"), [] {})->must_upload());
}

TEST(CodeCache, OthersWaitForTheFirstSupplierAndTakeOverIfItLeaves) {
  CodeCache cache(100, 100);
  int second_told = 0;
  int third_told = 0;
  auto first = cache.claim(key_of("library"), [] {});
  const auto second = cache.claim(key_of("library"), [&] { ++second_told; });
  const auto third = cache.claim(key_of("library"), [&] { ++third_told; });
  first->upload("lib");
  EXPECT_FAILS(second->upload("rary"), protocol);
  first.reset();
  ASSERT_TRUE(second->must_upload() && second_told == 1 && third_told == 0);
  second->upload("library");
  EXPECT_TRUE(third->is_ready() && third_told == 1);
}

TEST(CodeCache, TheLongestUnusedGoesFirstAndRunningCodeStays) {
  CodeCache cache(12, 12);
  const auto running = store(cache, "aaaa");
  store(cache, "bbbb");
  store(cache, "cccc");
  store(cache, "dddd");
  EXPECT_TRUE(cache.claim(key_of("cccc"), [] {})->is_ready());
  EXPECT_FALSE(cache.claim(key_of("bbbb"), [] {})->is_ready());
  EXPECT_FAILS(store(cache, "nine long"), limit_exceeded, "your running code", "12 bytes");
  EXPECT_FAILS(cache.claim(key_of("nine long", 2), [] {}), limit_exceeded, "full of running code");
  EXPECT_FAILS(store(cache, "thirteen long"), limit_exceeded, "13 bytes", "12 bytes");
}

}  // namespace
}  // namespace fallow::test
