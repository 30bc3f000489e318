#include "client/task/placement.hpp"

#include "tests/support/support.hpp"

namespace fallow::client {
namespace {

class Placing : public testing::Test {
 protected:
  static constexpr Bytes kLarge = 100'000'000;

  TaskId submit(std::vector<TaskId> inputs = {}) {
    return placement_.submit({code_, "", std::move(inputs)});
  }
  WorkOrder next(PeerId worker) { return placement_.next(worker, now_).value(); }
  void store(const WorkOrder& order, Bytes budget = UINT64_MAX) {
    placement_.on_stored(order,
                         {kLarge, order.is_eager ? kClientPeer : order.worker, budget, digest_});
  }
  void add_nodes(PeerId count) {
    for (PeerId id = 1; id <= count; ++id) placement_.add_worker(id, std::to_string(id), false);
  }

  Placement placement_{{.limits = {.lineage_depth = 10}}};
  Graph& graph_ = placement_.graph();
  std::shared_ptr<detail::TaskCode> code_ =
      std::make_shared<detail::TaskCode>(detail::TaskCode{.options = {.repeatable = true}});
  Time now_;
  std::uint64_t digest_ = 1;
};

TEST_F(Placing, ATaskGoesToItsDataUnlessAWorkerWouldIdleForLongerThanTheTransfer) {
  add_nodes(2);
  const TaskId data = submit();
  store(next(1));
  const TaskId first = submit({data});
  submit({data});
  EXPECT_FALSE(placement_.next(2, now_));
  EXPECT_EQ(next(1).task, first);
  now_ = placement_.take_deadline();
  EXPECT_EQ(now_, Time() + 100ms);
  EXPECT_EQ(next(2).pulled, data);
}

TEST_F(Placing, AValueSpreadsAsATreeAndReachesEachNodeOnce) {
  add_nodes(26);
  placement_.add_worker(27, "1", false);
  const TaskId table = placement_.submit({.kind = TaskKind::value});
  graph_.finish(table, placement_.name_object(), kLarge, kClientPeer);
  for (int task = 0; task < 27; ++task) submit({table});
  std::vector<std::size_t> rounds;
  for (int round = 0; round < 4; ++round) {
    std::vector<WorkOrder> pulls;
    for (PeerId worker = 1; worker <= 27; ++worker) {
      const auto order = placement_.next(worker, now_);
      if (order && order->action == WorkOrder::Action::pull) pulls.push_back(*order);
    }
    for (const WorkOrder& pull : pulls) store(pull);
    rounds.push_back(pulls.size());
  }
  EXPECT_THAT(rounds, testing::ElementsAre(2, 6, 18, 0));
}

TEST_F(Placing, AReductionGoesDepthFirstInWhateverOrderItsLeavesWereSubmitted) {
  add_nodes(1);
  std::vector<TaskId> level;
  for (int leaf = 0; leaf < 64; ++leaf) level.push_back(submit());
  for (std::size_t half = 32; half > 0; half /= 2) {
    for (std::size_t left = 0; left < half; ++left) {
      const TaskId sum = submit({level[left], level[left + half]});
      graph_.release(std::exchange(level[left], sum));
      graph_.release(level[left + half]);
    }
  }
  Bytes most = 0;
  while (graph_.unfinished() > 0) {
    store(next(1));
    most = std::max(most, graph_.bytes_at(1));
  }
  EXPECT_LE(most, 7 * kLarge);
}

TEST_F(Placing, AWorkerThatIsShortOfMemoryStartsNoProducerWhileAConsumerRuns) {
  add_nodes(1);
  placement_.add_worker(2, "1", false);
  for (int pair = 0; pair < 2; ++pair) {
    const TaskId produced = submit();
    submit({produced});
    graph_.release(produced);
  }
  store(next(1), kLarge);
  const WorkOrder consumer = next(2);
  EXPECT_FALSE(placement_.next(1, now_));
  placement_.on_value(consumer, "");
  EXPECT_TRUE(placement_.next(1, now_));
}

TEST_F(Placing, AResultThatComesOutOtherwiseIsAnErrorOnlyIfTheFirstHasHadALastingEffect) {
  enum class Effect { none, lost_too, small_result, large_result };
  PeerId last = 0;
  for (const Effect effect :
       {Effect::none, Effect::lost_too, Effect::small_result, Effect::large_result}) {
    const PeerId lost = ++last;
    const PeerId other = ++last;
    placement_.add_worker(lost, "node", false);
    placement_.add_worker(other, "node", false);
    const TaskId drawn = submit();
    store(next(lost));
    if (effect != Effect::none) submit({drawn});
    if (effect == Effect::small_result) placement_.on_value(next(lost), "");
    if (effect == Effect::lost_too) store(next(lost));
    if (effect == Effect::large_result) store(next(other));
    placement_.remove_worker(lost, {ErrorCode::reclaimed, ""});
    graph_.demand(drawn);
    ++digest_;
    store(next(other));
    EXPECT_EQ(graph_.at(drawn).failure != nullptr, effect >= Effect::small_result);
    placement_.remove_worker(other, {ErrorCode::reclaimed, ""});
  }
}

TEST_F(Placing, OnlyItsDescendantsRunAboveATaskThatWaits) {
  add_nodes(2);
  const TaskId parent = submit();
  const WorkOrder first = next(1);
  ASSERT_EQ(placement_.on_suspended(first), parent);
  const TaskId child = placement_.submit({code_}, parent);
  placement_.suspensions().resume(parent, {.awaited = child});
  ASSERT_EQ(placement_.on_suspended(next(2)), child);
  const TaskId stranger = submit();
  EXPECT_FALSE(placement_.next(1, now_));
  const TaskId grandchild = placement_.submit({code_}, child);
  placement_.suspensions().resume(child, {.awaited = grandchild});
  EXPECT_EQ(next(1).task, grandchild);
  EXPECT_FALSE(placement_.next(2, now_));
  placement_.set_stuck(true);
  EXPECT_EQ(next(2).task, stranger);
}

TEST_F(Placing, ALongChainKeepsOnlyItsLastSteps) {
  placement_.add_worker(1, "node", true);
  TaskId last = submit();
  for (int step = 0; step < 1000; ++step) {
    store(next(1));
    graph_.release(std::exchange(last, submit({last})));
    ASSERT_LE(graph_.size(), 12);
  }
}

}  // namespace
}  // namespace fallow::client
