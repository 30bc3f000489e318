#include "executor/allocator/reclaim_plan.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

void admit(executor::NodeAllocator& allocator, const executor::Grant& grant) {
  allocator.offer(grant);
  allocator.admit(grant.id);
}

using Place = executor::WorkerRef;
using Step = executor::ReclaimStep;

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
  executor::NodeAllocator allocator(5, 8 * kGiB);
  admit(allocator, {.id = 1, .workers = 2, .cores = {0, 1}, .memory_per_worker = kGiB});
  admit(allocator, {.id = 2, .workers = 1, .cores = {2}, .memory_per_worker = 2 * kGiB});
  admit(allocator, {.id = 3, .workers = 1, .cores = {3}, .memory_per_worker = 4 * kGiB});
  allocator.set_lendable({.withheld = {1, 4}, .lendable_memory = 5 * kGiB, .job_memory = 3 * kGiB});
  EXPECT_FAILS(admit(allocator, {.id = 4, .workers = 1, .cores = {4}}), reclaimed);
  const auto no_facts = [](Place) { return executor::WorkerFacts(); };
  EXPECT_THAT(plan_reclaim(allocator, {no_facts}), ElementsAre(Step{{1, 1}}, Step{{2, 0}}));
  EXPECT_THAT(plan_reclaim(allocator, {.facts_of = no_facts, .settling = {{3, 0}}}),
              ElementsAre(Step{{1, 1}}));

  allocator.shrink({1, 1});
  allocator.shrink({2, 0});
  EXPECT_THAT(allocator.held_cores(), ElementsAre(0, 3));
  EXPECT_FAILS(admit(allocator, {.id = 4, .workers = 1, .cores = {2}, .memory_per_worker = 1}),
               reclaimed);
  allocator.release(1);
  admit(allocator, {.id = 4, .workers = 1, .cores = {2}, .memory_per_worker = kGiB});
}

TEST(ReclaimPlan, ItMovesThenPausesThenEndsAndThoseWithMostProgressComeFirst) {
  using enum Step::Kind;
  executor::NodeAllocator allocator(4, 8 * kGiB);
  admit(allocator, {.id = 1, .workers = 3, .cores = {0, 1, 2}, .memory_per_worker = 2 * kGiB});
  const auto plan_for = [&](std::set<unsigned> withheld, Bytes memory) {
    allocator.set_lendable({.withheld = std::move(withheld), .lendable_memory = memory});
    return plan_reclaim(allocator, {[](Place worker) {
                          return executor::WorkerFacts{true, true, kGiB, worker.second * 1s};
                        }});
  };
  EXPECT_THAT(plan_for({0, 1, 2}, 4 * kGiB),
              ElementsAre(Step{{1, 2}, run, {3}}, Step{{1, 1}, pause}, Step{{1, 0}, pause}));
  allocator.place({1, 2}, {3});
  allocator.pause({1, 1}, {kGiB});
  allocator.pause({1, 0}, {kGiB});
  EXPECT_THAT(allocator.held_cores(), ElementsAre(3));
  EXPECT_THAT(plan_for({0, 1, 2}, 3 * kGiB), ElementsAre(Step{{1, 0}, end}));
  // A core is not enough: it must be able to grow to its limit again.
  EXPECT_THAT(plan_for({}, 4 * kGiB), ElementsAre());
  EXPECT_THAT(plan_for({}, 5 * kGiB), ElementsAre(Step{{1, 1}, run, {1}}));
  EXPECT_THAT(plan_for({1, 3}, 8 * kGiB),
              ElementsAre(Step{{1, 2}, run, {2}}, Step{{1, 1}, run, {0}}));
}

TEST(ReclaimPlan, AWorkerOfManyCoresKeepsThoseThatNoJobNeeds) {
  executor::NodeAllocator allocator(6, kGiB);
  admit(allocator, {.id = 1, .workers = 1, .cores = {1, 2}, .memory_per_worker = kGiB});
  const auto movable = [](Place) { return executor::WorkerFacts{.can_move = true}; };
  allocator.set_lendable({.withheld = {0, 1}, .lendable_memory = kGiB});
  EXPECT_THAT(plan_reclaim(allocator, {movable}),
              ElementsAre(Step{{1, 0}, Step::Kind::run, {2, 3}}));
  allocator.set_lendable(
      {.withheld = {0, 1}, .lendable_memory = kGiB, .reason = "a job is starting"});
  EXPECT_THAT(plan_reclaim(allocator, {movable}), ElementsAre(Step{{1, 0}, Step::Kind::end}));
}

/// Worker 0 is paused in a call, 1 is in one, and 2 is idle.
class YieldTest : public testing::Test {
 protected:
  using enum Step::Kind;

  YieldTest() {
    admit(allocator, {.id = 1, .workers = 3, .cores = {0, 1, 2}, .memory_per_worker = kGiB});
    allocator.pause({1, 0}, {100 * kMiB});
  }
  void lend_core(Bytes memory) {
    admit(allocator, {.id = 2, .user = 2, .workers = 1, .cores = {0}, .memory_per_worker = memory});
  }

  executor::NodeAllocator allocator{3, 3 * kGiB};
  executor::WorkerView view{
      [](Place worker) {
        return executor::WorkerFacts{true, true, 200 * kMiB, worker.second < 2 ? 1s : 0s};
      },
      [](Place worker) {
        return executor::WorkerUse{executor::WorkerUse::Way::pause, worker.second * 1s,
                                   worker.second == 2 || worker.first == 2};
      }};
};

TEST_F(YieldTest, APausedWorkerLeavesTheCoreThatWasFreedForAnother) {
  view.use_of = [](Place) { return executor::WorkerUse(); };
  allocator.reserve_for(2);
  EXPECT_THAT(plan_reclaim(allocator, view), IsEmpty());
  allocator.reserve_for({});
  allocator.offer({.id = 2, .user = 2, .workers = 1, .cores = {0}});
  EXPECT_THAT(plan_reclaim(allocator, view), IsEmpty());
  allocator.on_manager_lost();
  EXPECT_THAT(plan_reclaim(allocator, view), ElementsAre(Step{{1, 0}, run, {0}}));
}

TEST_F(YieldTest, AnIdleWorkerOfItsLeaseYieldsToAPausedCallIfTheMemoryAllows) {
  lend_core(900 * kMiB);
  EXPECT_THAT(plan_reclaim(allocator, view), IsEmpty());
  allocator.release(2);
  lend_core(800 * kMiB);
  EXPECT_THAT(plan_reclaim(allocator, view), ElementsAre(Step{{1, 2}, yield, {}, Place{1, 0}}));
  allocator.pause({1, 2}, {200 * kMiB});
  EXPECT_THAT(plan_reclaim(allocator, view), ElementsAre(Step{{1, 0}, run, {2}}));
}

TEST_F(YieldTest, OnlyRunningWorkersThatHaveHadTheirTimeAreListedOrYield) {
  using Kind = node::Yieldable::Kind;
  const node::Yieldable idle{1, 2, Kind::idle, 0};
  EXPECT_THAT(list_yieldable(allocator, view, 1s),
              ElementsAre(idle, node::Yieldable{1, 1, Kind::pausable, 200 * kMiB}));
  EXPECT_THAT(list_yieldable(allocator, view, 2s), ElementsAre(idle));
  allocator.reserve_for(2);
  EXPECT_THAT(plan_reclaim(allocator, view, {{1, 0}, {1, 1}, {1, 3}, {9, 0}}),
              ElementsAre(Step{{1, 1}, yield}));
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
