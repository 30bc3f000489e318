#include "manager/scheduler/scheduler.hpp"

#include <deque>

#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

using namespace manager;

class SchedulerTest : public testing::Test {
 protected:
  void add_node(const std::string& name, std::vector<unsigned> domains, Bytes memory = 8 * kGiB) {
    scheduler.on_register({name, std::move(domains), memory}, now);
  }

  Decisions ask_for(unsigned workers, NodeSelector selector) {
    const RequestId request_id{++request_ids};
    return scheduler.on_request(request_id,
                                {.lease = {user, std::to_string(request_ids)},
                                 .workers = workers,
                                 .min_workers = workers,
                                 .wait = 10s,
                                 .selector = std::move(selector)},
                                now);
  }

  static std::set<std::string> nodes_in(const Decisions& decisions) {
    std::set<std::string> nodes;
    for (const Offer& offer : all<Offer>(decisions)) nodes.insert(offer.node);
    return nodes;
  }

  Decisions ask(unsigned workers, WorkerSpec spec = {}, std::optional<unsigned> least = {}) {
    const RequestId request_id{++request_ids};
    return scheduler.on_request(request_id,
                                {.lease = {user, std::to_string(request_ids)},
                                 .spec = spec,
                                 .workers = workers,
                                 .min_workers = least.value_or(workers),
                                 .wait = 10s},
                                now);
  }

  template <class What>
  static std::vector<What> all(const Decisions& decisions) {
    std::vector<What> found;
    for (const Decision& decision : decisions) {
      if (const auto* what = std::get_if<What>(&decision.what)) found.push_back(*what);
    }
    return found;
  }

  static void throw_refusal(const Decisions& decisions) {
    throw Error(all<Refused>(decisions).at(0).error);
  }

  Scheduler scheduler{{1h}, GrantId{100}};
  UserId user = 1;
  Time now = Time() + 1000h;
  std::uint64_t request_ids = 0;
};

TEST_F(SchedulerTest, ALeaseTakesTheTightestNodeOrSpreadsOverFew) {
  add_node("large", {0, 0, 0, 0});
  add_node("small", {0, 0});
  add_node("tiny", {0});
  EXPECT_EQ(all<Offer>(ask(2)).at(0).node, "small");
  const auto spread = all<Offer>(ask(5));
  ASSERT_EQ(spread.size(), 2U);
  EXPECT_EQ(spread[0].grant.workers + spread[1].grant.workers, 5U);
  EXPECT_EQ(scheduler.inventory().totals().idle_cores, 0U);
}

TEST_F(SchedulerTest, ASpreadLeaseIsEvenOverTheNodesThatHaveRoom) {
  add_node("large", {0, 0, 0, 0, 0, 0});
  add_node("small", {0, 0, 0});
  add_node("tiny", {0});
  std::map<std::string, unsigned> workers;
  for (const Offer& offer : all<Offer>(ask(5, {.is_spread = true})))
    workers[offer.node] = offer.grant.workers;
  EXPECT_EQ(workers, (decltype(workers){{"large", 2}, {"small", 2}, {"tiny", 1}}));
  EXPECT_THAT(all<Offer>(ask(6, {.is_spread = true})), IsEmpty());
}

TEST_F(SchedulerTest, MemoryIsLeasedWhereEveryCoreIsTaken) {
  add_node("busy", {0, 0});
  ask(2, {.memory = kGiB});
  const Offer offer = all<Offer>(ask(1, {.cores = 0, .memory = 4 * kGiB})).at(0);
  EXPECT_EQ(offer.node, "busy");
  EXPECT_THAT(offer.grant.cores, IsEmpty());
  EXPECT_THAT(all<Offer>(ask(1, {.cores = 0, .memory = 4 * kGiB})), IsEmpty());
  EXPECT_THAT(all<Offer>(scheduler.on_grant_ended("busy", offer.grant.id, now)),
              testing::SizeIs(1));
  EXPECT_FAILS(throw_refusal(ask(1, {.cores = 0, .memory = 100 * kGiB})), never_fits, "more parts");
}

TEST_F(SchedulerTest, CoresShareWhatMemoryLeasesLeave) {
  add_node("a", {0, 0});
  const GrantId memory = all<Offer>(ask(1, {.cores = 0, .memory = 2 * kGiB})).at(0).grant.id;
  const Grant cores = all<Offer>(ask(2)).at(0).grant;
  EXPECT_EQ(cores.memory_per_worker, 3 * kGiB);
  for (const GrantId grant : {memory, cores.id}) scheduler.on_grant_ended("a", grant, now);
  EXPECT_EQ(all<Offer>(ask(2)).at(0).grant.memory_per_worker, 4 * kGiB);
  EXPECT_THAT(all<Waiting>(ask(1, {.cores = 0, .memory = kGiB})).at(0).reason,
              HasSubstr("sets `memory`"));
}

TEST_F(SchedulerTest, AWorkersCoresShareANumaNodeWhereTheyCan) {
  add_node("a", {0, 0, 0, 1, 1, 1});
  EXPECT_THAT(all<Offer>(ask(2, {.cores = 2})).at(0).grant.cores, ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(all<Offer>(ask(1, {.cores = 2})).at(0).grant.cores,
              testing::UnorderedElementsAre(2, 5));
}

TEST_F(SchedulerTest, APausedWorkerHoldsOnlyMemoryAndMayResumeOnACoreThatIsOnOffer) {
  add_node("a", {0});
  const Grant running = all<Offer>(ask(1, {.memory = kGiB})).at(0).grant;
  Grant paused = running;
  paused.workers = 0;
  paused.cores = {};
  paused.paused_workers = 1;
  paused.paused_memory = kMiB;
  scheduler.on_grant_changed("a", paused, now);
  EXPECT_EQ(scheduler.holdings().of(user).held.memory, kMiB);
  EXPECT_EQ(scheduler.leases().at(0).paused_workers, 1U);
  const GrantId offered = all<Offer>(ask(1, {.memory = kGiB})).at(0).grant.id;
  scheduler.on_grant_changed("a", running, now);
  scheduler.on_grant_ended("a", offered, now);
  EXPECT_THAT(all<Waiting>(ask(1, {.memory = kGiB})), testing::SizeIs(1));
  EXPECT_THAT(all<Offer>(scheduler.on_grant_ended("a", running.id, now)), testing::SizeIs(1));
}

TEST_F(SchedulerTest, AReclaimedCoreIsGrantedAgainOnlyWhenItsWorkerAndItsJobHaveBothGone) {
  add_node("a", {0, 0});
  const GrantId grant = all<Offer>(ask(2)).at(0).grant.id;
  node::Lendable lendable = node::Lendable::whole(2, 8 * kGiB);
  lendable.withheld = {1};
  scheduler.on_lendable("a", lendable, now);
  EXPECT_THAT(all<Waiting>(ask(1)), testing::SizeIs(1));
  Grant changed = scheduler.grant_at({"a", grant});
  changed.workers = 1;
  changed.cores = {7};
  EXPECT_FAILS(scheduler.on_grant_changed("a", changed, now), protocol);
  changed.cores = {0};
  EXPECT_TRUE(all<Offer>(scheduler.on_grant_changed("a", changed, now)).empty());
  EXPECT_EQ(scheduler.holdings().of(user).held.cores, 1U);
  lendable.withheld = {};
  EXPECT_THAT(all<Offer>(scheduler.on_lendable("a", lendable, now)).at(0).grant.cores,
              ElementsAre(1));
  scheduler.on_grant_ended("a", grant, now);
  EXPECT_EQ(scheduler.inventory().totals().idle_cores, 1U);
}

TEST_F(SchedulerTest, EachWorkerOfAChangedGrantHasTheCoresThatItWasGranted) {
  add_node("a", std::vector<unsigned>(6));
  const Grant granted = all<Offer>(ask(2, {.cores = 2})).at(0).grant;
  const auto report = [&](unsigned workers, std::vector<unsigned> cores) {
    scheduler.on_grant_changed(
        "a", {granted.id, granted.lease, workers, std::move(cores), 0, now, 2 - workers}, now);
  };
  EXPECT_FAILS(report(2, {0, 1}), protocol);
  EXPECT_FAILS(report(2, {}), protocol);
  EXPECT_FAILS(report(1, {0, 1, 2, 3}), protocol);
  EXPECT_FAILS(report(0, {0, 1}), protocol);
  EXPECT_FAILS(report(2, {0, 1, 1, 2}), protocol);
  EXPECT_EQ(scheduler.holdings().of(user).held.cores, 4U);
  report(0, {});
  EXPECT_FAILS(report(1, {4}), protocol);
  report(1, {4, 5});
  EXPECT_EQ(scheduler.holdings().of(user).held.cores, 2U);
  EXPECT_FAILS(
      scheduler.on_register({"b", {0, 0, 0}, kGiB, {{GrantId{7}, {}, 2, {0, 1, 2}, 1, now}}}, now),
      protocol);
}

TEST_F(SchedulerTest, AUserWhoWaitsForOnePartitionHoldsNobodyBackInAnother) {
  for (const char* name : {"main", "small"})
    scheduler.on_register(
        {.name = name, .core_domains = {0, 0, 0, 0}, .memory = kGiB, .slurm_plans = {{name}}}, now);
  const auto ask_in = [&](const std::string& partition, UserId who, unsigned workers) {
    const RequestId request_id{++request_ids};
    const Request request{.lease = {who, std::to_string(request_ids)},
                          .workers = workers,
                          .min_workers = workers,
                          .wait = 10s,
                          .selector = {.partitions = std::set{partition}}};
    return all<Offer>(scheduler.on_request(request_id, request, now)).size();
  };
  EXPECT_EQ(ask_in("small", 1, 3), 1U);
  EXPECT_EQ(ask_in("small", 2, 2), 0U);
  EXPECT_EQ(ask_in("main", 1, 4), 1U);
  EXPECT_EQ(ask_in("small", 1, 1), 0U);
  EXPECT_EQ(scheduler.on_extend(1, "3", 1h, now).size(), 1U);
  EXPECT_FAILS(scheduler.on_extend(1, "1", 1h, now), no_capacity, "share");
}

TEST_F(SchedulerTest, ALeaseGetsOnlyTheNodesThatItNamesAndNoneThatItExcludes) {
  for (const char* name : {"a", "b", "c"}) add_node(name, {0, 0});
  EXPECT_FAILS(throw_refusal(ask_for(1, {.only = {"d"}})), never_fits, "no node 'd'");
  EXPECT_FAILS(throw_refusal(ask_for(1, {.except = {"a", "b", "c"}})), never_fits, "excluded");
  EXPECT_FAILS(throw_refusal(ask_for(3, {.only = {"a", "b"}, .except = {"b"}})), never_fits,
               "at most 2");

  const Decisions first = ask_for(2, {.only = {"b", "d"}});
  EXPECT_THAT(nodes_in(first), ElementsAre("b"));
  EXPECT_THAT(nodes_in(ask_for(1, {.only = {"b"}})), IsEmpty());
  // The one that waits for its node holds up none that can do without.
  EXPECT_THAT(nodes_in(ask_for(2, {.except = {"c"}})), ElementsAre("a"));
  EXPECT_THAT(nodes_in(scheduler.on_grant_ended("b", all<Offer>(first).at(0).grant.id, now)),
              ElementsAre("b"));
}

TEST_F(SchedulerTest, AHostsNameStandsForEachJobsPartOfIt) {
  for (const char* name : {"n1.7", "n1.8", "n1.site", "n10.7"}) add_node(name, {0});
  EXPECT_FAILS(throw_refusal(ask_for(3, {.only = {"n1", "n1.7"}})), never_fits, "at most 2");
  EXPECT_FAILS(throw_refusal(ask_for(3, {.except = {"n1", "n1.7"}})), never_fits, "at most 2");
  EXPECT_FAILS(throw_refusal(ask_for(1, {.only = {"n10"}, .except = {"n10.7"}})), never_fits,
               "excluded");
  EXPECT_THAT(nodes_in(ask_for(2, {.except = {"n1"}})), ElementsAre("n1.site", "n10.7"));
  EXPECT_THAT(nodes_in(ask_for(2, {.only = {"n1"}})), ElementsAre("n1.7", "n1.8"));
}

TEST_F(SchedulerTest, WhatCanNeverFitIsRefusedAtOnceWithTheReason) {
  add_node("a", {0, 0});
  add_node("b", {0, 0});
  EXPECT_FAILS(throw_refusal(ask(1, {.cores = 3})), never_fits, "the largest node has 2 cores");
  EXPECT_FAILS(throw_refusal(ask(1, {.memory = 9 * kGiB})), never_fits,
               "the largest node has 8 GiB");
  EXPECT_FAILS(throw_refusal(ask(5)), never_fits, "holds at most 4");
  EXPECT_FAILS(throw_refusal(ask(3, {.memory = 5 * kGiB})), never_fits, "holds at most 2");
  EXPECT_FAILS(throw_refusal(ask(0)), invalid_argument);
  EXPECT_FAILS(throw_refusal(
                   scheduler.on_request(RequestId{99}, {.lease = {1, "x"}, .time_limit = 2h}, now)),
               never_fits, "2 h", "60 min");
}

TEST_F(SchedulerTest, WhatCannotFitNowWaitsWithItsReasonUntilItsDeadline) {
  EXPECT_THAT(all<Waiting>(ask(2)).at(0).reason, HasSubstr("no executor"));
  add_node("a", {0, 0});
  EXPECT_THAT(all<Waiting>(ask(1)).at(0).reason, HasSubstr("0 of 2 cores"));
  EXPECT_THAT(scheduler.leases().at(1).reason, HasSubstr("room for 0"));
  EXPECT_EQ(scheduler.next_deadline(), now + 10s);
  EXPECT_THAT(scheduler.on_tick(now + 9s), IsEmpty());
  EXPECT_FAILS(throw_refusal(scheduler.on_tick(now + 10s)), no_capacity, "after 10 s",
               "0 of 2 cores");
}

TEST_F(SchedulerTest, ALeaseBeginsAtItsMinimumAndGrowsAfterThoseThatCannotStart) {
  add_node("a", {0, 0, 0});
  const Offer first = all<Offer>(ask(1)).at(0);
  EXPECT_EQ(all<Offer>(ask(3, {}, 1)).at(0).grant.workers, 2U);
  ask(1);
  const Offer third = all<Offer>(scheduler.on_grant_ended("a", first.grant.id, now)).at(0);
  EXPECT_EQ(third.grant.lease.id, "3");
  EXPECT_EQ(all<Offer>(scheduler.on_grant_ended("a", third.grant.id, now)).at(0).grant.lease.id,
            "2");
}

TEST_F(SchedulerTest, ANodesReportRebuildsItsPartOfTheScheduler) {
  const Grant held{GrantId{7}, {1, "old"}, 1, {1}, kGiB, now + 1h};
  scheduler.on_register({"a", {0, 0}, 2 * kGiB, {held}}, now);
  EXPECT_EQ(scheduler.leases().at(0).name.id, "old");
  EXPECT_THAT(all<Offer>(ask(2, {}, 1)).at(0).grant.cores, ElementsAre(0));
  EXPECT_FAILS(scheduler.on_register({"b", {0}, kGiB, {held}}, now), protocol);
  EXPECT_EQ(scheduler.inventory().nodes().size(), 1U);
}

TEST_F(SchedulerTest, AfterARestartNothingIsRefusedWhileNodesMayStillReturn) {
  scheduler.on_register({.name = "a", .core_domains = {0}, .memory = kGiB, .is_returning = true},
                        now);
  EXPECT_EQ(all<Waiting>(ask(2)).size(), 1U);
  now += 11s;
  EXPECT_FAILS(throw_refusal(ask(2)), never_fits);
}

TEST_F(SchedulerTest, ADrainedNodeKeepsItsLeasesAndGetsNoMore) {
  add_node("a", {0, 0});
  ask(1);
  scheduler.on_drain("a", "fan", now);
  EXPECT_THAT(all<Waiting>(ask(1)).at(0).reason, HasSubstr("1 node drained"));
  EXPECT_EQ(scheduler.leases().at(0).workers, 1U);
  EXPECT_EQ(all<Offer>(scheduler.on_drain("a", "", now)).size(), 1U);
}

TEST_F(SchedulerTest, AQuotaHoldsAcrossAUsersLeasesAndBindsNobodyElse) {
  scheduler = Scheduler({1h, {{3, 4 * kGiB}, {{2, kUnlimited}}}}, GrantId{1});
  add_node("a", std::vector<unsigned>(8));
  EXPECT_FAILS(throw_refusal(ask(4)), never_fits, "your quota is 3 cores and 4 GiB");
  EXPECT_FAILS(throw_refusal(ask(1, {.memory = 5 * kGiB})), never_fits, "your quota");
  const Offer first = all<Offer>(ask(1, {.memory = 3 * kGiB})).at(0);
  EXPECT_EQ(all<Offer>(ask(8, {}, 1)).at(0).grant.workers, 1U);
  EXPECT_THAT(all<Waiting>(ask(1)).at(0).reason,
              HasSubstr("you hold 2 cores and 4 GiB of your quota"));
  user = 2;
  EXPECT_EQ(all<Offer>(ask(4)).at(0).grant.workers, 4U);
  EXPECT_EQ(all<Offer>(scheduler.on_grant_ended("a", first.grant.id, now)).size(), 2U);
}

TEST_F(SchedulerTest, AUserWithALongQueueCannotStarveALaterOne) {
  add_node("a", {0, 0, 0, 0});
  std::deque<Offer> held;
  for (int i = 0; i < 100; ++i) std::ranges::copy(all<Offer>(ask(1)), std::back_inserter(held));
  user = 2;
  ask(2);
  // One free core is no use to the newcomer, and is kept for them all the same.
  EXPECT_THAT(all<Offer>(scheduler.on_grant_ended("a", held[0].grant.id, now)), IsEmpty());
  EXPECT_THAT(scheduler.leases(1).back().reason, HasSubstr("past your share of 2 cores"));
  EXPECT_EQ(all<Offer>(scheduler.on_grant_ended("a", held[1].grant.id, now)).at(0).grant.lease.user,
            2U);
}

TEST_F(SchedulerTest, GrowingLeasesSplitWhatComesFreeAndNothingStaysIdle) {
  ask(100, {}, 0);
  user = 2;
  ask(100, {}, 0);
  user = 3;
  ask(1, {}, 0);
  add_node("a", std::vector<unsigned>(9));
  EXPECT_GE(scheduler.holdings().of(1).held.cores, 3U);
  EXPECT_GE(scheduler.holdings().of(2).held.cores, 3U);
  EXPECT_EQ(scheduler.holdings().of(3).held.cores, 1U);
  EXPECT_EQ(scheduler.inventory().totals().idle_cores, 0U);
}

TEST_F(SchedulerTest, ARequestPastItsShareHoldsNobodyBack) {
  add_node("a", {0, 0, 0, 0});
  ask(1);
  user = 2;
  ask(4);
  user = 1;
  EXPECT_EQ(all<Offer>(ask(3)).size(), 1U);
}

TEST_F(SchedulerTest, ALeaseIsExtendedWithinTheSitesLimitUnlessItKeepsOthersWaiting) {
  add_node("a", {0, 0});
  ask(2);
  now += 30min;
  EXPECT_FAILS(scheduler.on_extend(1, "1", 2h, now), never_fits, "60 min more than the 60 min");
  EXPECT_FAILS(scheduler.on_extend(1, "1", 1h, now, {GrantId{100}, GrantId{5}}), unreachable,
               "out of touch");
  scheduler.on_drain("a", "fan", now);
  EXPECT_FAILS(scheduler.on_extend(1, "1", 1h, now), no_capacity, "a is being drained");
  scheduler.on_drain("a", "", now);
  EXPECT_THAT(scheduler.on_extend(2, "1", 1h, now), IsEmpty());
  EXPECT_EQ(scheduler.on_extend(1, "1", 1h, now).size(), 1U);
  EXPECT_EQ(scheduler.leases().at(0).ends, now + 1h);
  user = 2;
  ask(1);
  EXPECT_FAILS(scheduler.on_extend(1, "1", 1h, now), no_capacity, "others are waiting");
}

TEST_F(SchedulerTest, WithMoreUsersThanCoresNobodyExtendsWhileOneWaits) {
  add_node("a", {0, 0});
  for (user = 1; user <= 3; ++user) ask(1, {.memory = kGiB});
  EXPECT_FAILS(scheduler.on_extend(1, "1", 1h, now), no_capacity, "others are waiting");
}

TEST_F(SchedulerTest, ANodeThatHasFailedALeaseIsItsLastResort) {
  add_node("a", {0});
  add_node("b", {0, 0});
  const auto node_for = [this] {
    return all<Offer>(scheduler.on_request(RequestId{++request_ids},
                                           {.lease = {1, "x"}, .avoid = {"a"}}, now))
        .at(0)
        .node;
  };
  EXPECT_THAT((std::array{node_for(), node_for(), node_for()}), ElementsAre("b", "b", "a"));
}

class ShareTest : public SchedulerTest {
 protected:
  using Kind = node::Yieldable::Kind;
  using Chosen = std::vector<std::pair<UserId, Kind>>;

  /// Fills a new node with a user's workers, of these kinds.
  void hold(UserId who, const std::vector<Kind>& kinds, Bytes kept = 0) {
    user = who;
    const std::string name = std::to_string(survey.size());
    add_node(name, std::vector<unsigned>(kinds.size()), kinds.size() * kGiB);
    const Grant grant = all<Offer>(ask(static_cast<unsigned>(kinds.size()))).at(0).grant;
    for (unsigned worker = 0; worker < kinds.size(); ++worker)
      survey[name].push_back({static_cast<std::uint64_t>(grant.id), worker, kinds[worker], kept});
  }

  /// Answers the next survey, and returns whose workers are to yield.
  Chosen round() {
    scheduler.on_tick(now += 100ms);
    for (const NodeOrder& order : scheduler.take_orders()) {
      if (std::holds_alternative<Survey>(order.what))
        scheduler.on_yieldable(order.node, survey[order.node], now);
    }
    Chosen chosen;
    for (const NodeOrder& order : scheduler.take_orders()) {
      for (const node::Yieldable& each : std::get<Yield>(order.what).chosen)
        chosen.emplace_back(scheduler.grant_at({order.node, GrantId{each.grant}}).lease.user,
                            each.kind);
    }
    std::ranges::sort(chosen);
    return chosen;
  }

  /// Pauses the first of a node's workers.
  Decisions pause(const std::string& node, unsigned workers, Bytes kept) {
    Grant grant = scheduler.grant_at({node, GrantId{survey.at(node).front().grant}});
    grant.workers -= workers;
    grant.cores.resize(grant.workers);
    grant.paused_workers = grant.paused_for_share = workers;
    grant.paused_memory = workers * kept;
    return scheduler.on_grant_changed(node, grant, now);
  }

  YieldableByNode survey;
};

TEST_F(ShareTest, IdleWorkersGoFirstThenThoseOfWhoeverHoldsMostAndNobodysBelowTheirShare) {
  using enum Kind;
  hold(1, std::vector(7, pausable));
  hold(2, {idle, idle, pausable, pausable, pausable});
  user = 3;
  ask(12, {}, 1);
  EXPECT_EQ(round(), (Chosen{{1, pausable}, {1, pausable}, {1, pausable}, {2, idle}}));
}

TEST_F(ShareTest, TheCoresAreKeptForTheClaimAndComeWithTheMemoryThatPausedWorkersLeave) {
  hold(1, std::vector(4, Kind::pausable), 256 * kMiB);
  ask(2, {}, 0);
  user = 2;
  ask(2);
  EXPECT_EQ(round().size(), 2U);
  EXPECT_THAT(all<Offer>(pause("0", 2, 256 * kMiB)), IsEmpty());
  EXPECT_EQ(scheduler.leases(1).at(0).reason, "another user needs their share");
  const Grant grant = all<Offer>(scheduler.on_tick(scheduler.next_deadline().value())).at(0).grant;
  EXPECT_EQ(std::tuple(grant.lease.user, grant.workers, grant.memory_per_worker),
            std::tuple(2U, 2U, 672 * kMiB));
  EXPECT_TRUE(std::holds_alternative<YieldOver>(scheduler.take_orders().at(0).what));
  EXPECT_THAT(round(), IsEmpty());
}

TEST_F(ShareTest, NothingIsPausedThatWouldBeOfNoUse) {
  hold(1, {Kind::pausable, Kind::pausable}, 900 * kMiB);
  hold(1, {Kind::pausable, Kind::pausable}, 900 * kMiB);
  user = 2;
  for (const auto& [workers, cores] : {std::pair(1U, 1U), {1, 2}, {3, 1}}) {
    ask(workers, {cores});
    EXPECT_THAT(round(), IsEmpty());
  }
}

TEST_F(ShareTest, ClaimsThatCannotBeMetKeepNoOtherWaiting) {
  hold(1, std::vector(4, Kind::pausable), 400 * kMiB);
  user = 2;
  for (int i = 0; i < 5; ++i) ask(1, {.memory = 2 * kGiB});
  ask(1);
  EXPECT_THAT(round(), IsEmpty());
  EXPECT_EQ(round().size(), 1U);
}

TEST_F(ShareTest, AWorkerOfTwoCoresGetsThemOnOneNode) {
  using enum Kind;
  hold(1, {idle, pausable});
  hold(1, {idle, pausable});
  user = 2;
  ask(1, {.cores = 2});
  EXPECT_EQ(round(), (Chosen{{1, idle}, {1, pausable}}));
}

TEST_F(ShareTest, NothingIsPausedWhileTheClaimMustWaitForACallToEnd) {
  using enum Kind;
  hold(1, {pausable, unpausable, unpausable, unpausable});
  user = 2;
  ask(2);
  EXPECT_EQ(round(), (Chosen{{1, unpausable}}));
}

TEST_F(ShareTest, APausedWorkerIsAClaimOnItsOwnNode) {
  hold(1, {Kind::pausable});
  pause("0", 1, kMiB);
  user = 2;
  const Grant second = all<Offer>(ask(1, {.memory = 512 * kMiB})).at(0).grant;
  survey["0"] = {{static_cast<std::uint64_t>(second.id), 0, Kind::pausable}};
  EXPECT_THAT(round(), IsEmpty());
  hold(2, {Kind::idle});
  EXPECT_EQ(round(), (Chosen{{2, Kind::pausable}}));
}

TEST_F(SchedulerTest, NoCoreAndNoByteIsGrantedTwice) {
  check_property(
      [this] {
        scheduler = Scheduler({1h}, GrantId{100});
        for (const char* name : {"a", "b", "c"}) add_node(name, {0, 0, 1, 1, 1});
        std::vector<Offer> held;
        const auto pick = [](unsigned below) {
          return *rc::gen::resize(100, rc::gen::inRange(0U, below));
        };
        for (int step = 0; step < 60; ++step) {
          Decisions decisions;
          if (held.empty() || pick(2) == 0) {
            const unsigned workers = 1 + pick(6);
            decisions = ask(workers, {1 + pick(3), pick(4) * kGiB}, pick(workers + 1));
          } else {
            const auto ended = held.begin() + pick(static_cast<unsigned>(held.size()));
            decisions = scheduler.on_grant_ended(ended->node, ended->grant.id, now);
            held.erase(ended);
          }
          std::ranges::copy(all<Offer>(decisions), std::back_inserter(held));

          std::set<std::pair<std::string, unsigned>> cores;
          std::map<std::string, Bytes> memory;
          for (const Offer& offer : held) {
            for (const unsigned core : offer.grant.cores)
              RC_ASSERT(cores.emplace(offer.node, core).second);
            RC_ASSERT((memory[offer.node] += offer.grant.memory()) <= 8 * kGiB);
          }
          RC_ASSERT(scheduler.inventory().totals().idle_cores == 15 - cores.size());
        }
      },
      100);
}

}  // namespace
}  // namespace fallow::test
