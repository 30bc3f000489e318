#include "executor/daemon/book.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

void admit(executor::Book& book, const executor::Grant& grant) {
  book.offer(grant);
  book.admit(grant.id);
}

TEST(Book, ACoreIsAdmittedOnceWhateverIsOffered) {
  executor::Book book(4, 4 * kGiB);
  admit(book, {.id = 1, .workers = 2, .cores = {0, 1}, .memory_per_worker = kGiB});
  EXPECT_FAILS(admit(book, {.id = 2, .workers = 2, .cores = {2, 1}}), no_capacity);
  EXPECT_FAILS(admit(book, {.id = 1, .workers = 1, .cores = {2}}), no_capacity);
  EXPECT_FAILS(admit(book, {.id = 2, .workers = 1, .cores = {2}, .memory_per_worker = 3 * kGiB}),
               no_capacity);
  // The refusals took nothing.
  admit(book, {.id = 2, .workers = 1, .cores = {2, 3}, .memory_per_worker = 2 * kGiB});
  book.release(1);
  admit(book, {.id = 3, .workers = 1, .cores = {1}, .memory_per_worker = 2 * kGiB});
  EXPECT_EQ(book.admitted().size(), 2U);
}

TEST(Book, AGrantThatCannotBeIsRefused) {
  executor::Book book(4, kGiB);
  EXPECT_FAILS(admit(book, {.workers = 0, .cores = {0}}), protocol);
  EXPECT_FAILS(admit(book, {.workers = 1}), protocol);
  EXPECT_FAILS(admit(book, {.workers = 1, .cores = {4}}), protocol);
  EXPECT_FAILS(admit(book, {.workers = 2, .cores = {1, 1}}), protocol);
  EXPECT_FAILS(admit(book, {.workers = 2, .cores = {0, 1, 2}}), protocol);
}

}  // namespace
}  // namespace fallow::test
