#include "executor/allocator/node_allocator.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

void admit(executor::NodeAllocator& allocator, const executor::Grant& grant) {
  allocator.offer(grant);
  allocator.admit(grant.id);
}

TEST(NodeAllocator, ACoreIsAdmittedOnceWhateverIsOffered) {
  executor::NodeAllocator allocator(4, 4 * kGiB);
  admit(allocator, {.id = 1, .workers = 2, .cores = {0, 1}, .memory_per_worker = kGiB});
  EXPECT_FAILS(admit(allocator, {.id = 2, .workers = 2, .cores = {2, 1}}), no_capacity);
  EXPECT_FAILS(admit(allocator, {.id = 1, .workers = 1, .cores = {2}}), no_capacity);
  EXPECT_FAILS(
      admit(allocator, {.id = 2, .workers = 1, .cores = {2}, .memory_per_worker = 3 * kGiB}),
      no_capacity);
  // The refusals took nothing.
  admit(allocator, {.id = 2, .workers = 1, .cores = {2, 3}, .memory_per_worker = 2 * kGiB});
  allocator.release(1);
  admit(allocator, {.id = 3, .workers = 1, .cores = {1}, .memory_per_worker = 2 * kGiB});
  EXPECT_EQ(allocator.admitted().size(), 2U);
}

TEST(NodeAllocator, WhatAJobNeedsIsNotAdmittedAndCostsTheFewestWorkers) {
  using Place = executor::WorkerRef;
  executor::NodeAllocator allocator(5, 8 * kGiB);
  admit(allocator, {.id = 1, .workers = 2, .cores = {0, 1}, .memory_per_worker = kGiB});
  admit(allocator, {.id = 2, .workers = 1, .cores = {2}, .memory_per_worker = 2 * kGiB});
  admit(allocator, {.id = 3, .workers = 1, .cores = {3}, .memory_per_worker = 4 * kGiB});
  allocator.set_lendable({.withheld = {1, 4}, .lendable_memory = 5 * kGiB, .job_memory = 3 * kGiB});
  EXPECT_FAILS(admit(allocator, {.id = 4, .workers = 1, .cores = {4}}), reclaimed);
  EXPECT_THAT(allocator.workers_to_reclaim({}), ElementsAre(Place{1, 1}, Place{2, 0}));
  EXPECT_THAT(allocator.workers_to_reclaim({{3, 0}}), ElementsAre(Place{1, 1}));

  allocator.shrink({1, 1});
  allocator.shrink({2, 0});
  EXPECT_THAT(allocator.held_cores(), ElementsAre(0, 3));
  EXPECT_FAILS(admit(allocator, {.id = 4, .workers = 1, .cores = {2}, .memory_per_worker = 1}),
               reclaimed);
  allocator.release(1);
  admit(allocator, {.id = 4, .workers = 1, .cores = {2}, .memory_per_worker = kGiB});
}

TEST(NodeAllocator, AGrantThatCannotBeIsRefused) {
  executor::NodeAllocator allocator(4, kGiB);
  EXPECT_FAILS(admit(allocator, {.workers = 0, .cores = {0}}), protocol);
  EXPECT_FAILS(admit(allocator, {.workers = 1}), protocol);
  EXPECT_FAILS(admit(allocator, {.workers = 1, .cores = {4}}), protocol);
  EXPECT_FAILS(admit(allocator, {.workers = 2, .cores = {1, 1}}), protocol);
  EXPECT_FAILS(admit(allocator, {.workers = 2, .cores = {0, 1, 2}}), protocol);
}

}  // namespace
}  // namespace fallow::test
