#include "executor/allocator/node_allocator.hpp"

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

TEST(Book, WhatAJobNeedsIsNotAdmittedAndCostsTheFewestWorkers) {
  using Place = executor::WorkerPlace;
  executor::Book book(5, 8 * kGiB);
  admit(book, {.id = 1, .workers = 2, .cores = {0, 1}, .memory_per_worker = kGiB});
  admit(book, {.id = 2, .workers = 1, .cores = {2}, .memory_per_worker = 2 * kGiB});
  admit(book, {.id = 3, .workers = 1, .cores = {3}, .memory_per_worker = 4 * kGiB});
  book.set_supply({.withheld = {1, 4}, .lendable_memory = 5 * kGiB, .job_memory = 3 * kGiB});
  EXPECT_FAILS(admit(book, {.id = 4, .workers = 1, .cores = {4}}), reclaimed);
  EXPECT_THAT(book.in_the_way({}), ElementsAre(Place{1, 1}, Place{2, 0}));
  EXPECT_THAT(book.in_the_way({{3, 0}}), ElementsAre(Place{1, 1}));

  book.shrink({1, 1});
  book.shrink({2, 0});
  EXPECT_THAT(book.held_cores(), ElementsAre(0, 3));
  EXPECT_FAILS(admit(book, {.id = 4, .workers = 1, .cores = {2}, .memory_per_worker = 1}),
               reclaimed);
  book.release(1);
  admit(book, {.id = 4, .workers = 1, .cores = {2}, .memory_per_worker = kGiB});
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
