#include "manager/ledger/ledger.hpp"

#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

using namespace manager;

class LedgerTest : public testing::Test {
 protected:
  void add_node(const std::string& name, std::vector<unsigned> domains, Bytes memory = 8 * kGiB) {
    ledger.on_register({name, std::move(domains), memory}, now);
  }

  Decisions ask(unsigned workers, Shape shape = {}, std::optional<unsigned> least = {}) {
    const Ticket ticket{++tickets};
    return ledger.on_request(ticket,
                             {.lease = {"ann", std::to_string(tickets)},
                              .shape = shape,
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

  Ledger ledger{1h, GrantId{100}};
  Time now = Time() + 1000h;
  std::uint64_t tickets = 0;
};

TEST_F(LedgerTest, ALeaseTakesTheTightestNodeOrSpreadsOverFew) {
  add_node("large", {0, 0, 0, 0});
  add_node("small", {0, 0});
  add_node("tiny", {0});
  EXPECT_EQ(all<Offer>(ask(2)).at(0).node, "small");
  const auto spread = all<Offer>(ask(5));
  ASSERT_EQ(spread.size(), 2U);
  EXPECT_EQ(spread[0].holding.workers + spread[1].holding.workers, 5U);
  EXPECT_EQ(ledger.inventory().totals().idle_cores, 0U);
}

TEST_F(LedgerTest, AWorkersCoresShareANumaNodeWhereTheyCan) {
  add_node("a", {0, 0, 0, 1, 1, 1});
  EXPECT_THAT(all<Offer>(ask(2, {.cores = 2})).at(0).holding.cores, ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(all<Offer>(ask(1, {.cores = 2})).at(0).holding.cores,
              testing::UnorderedElementsAre(2, 5));
}

TEST_F(LedgerTest, WhatCanNeverFitIsRefusedAtOnceWithTheReason) {
  add_node("a", {0, 0});
  add_node("b", {0, 0});
  EXPECT_FAILS(throw_refusal(ask(1, {.cores = 3})), never_fits, "the largest node has 2 cores");
  EXPECT_FAILS(throw_refusal(ask(1, {.memory = 9 * kGiB})), never_fits,
               "the largest node has 8 GiB");
  EXPECT_FAILS(throw_refusal(ask(5)), never_fits, "holds at most 4");
  EXPECT_FAILS(throw_refusal(ask(3, {.memory = 5 * kGiB})), never_fits, "holds at most 2");
  EXPECT_FAILS(throw_refusal(ask(0)), invalid_argument);
  EXPECT_FAILS(
      throw_refusal(ledger.on_request(Ticket{99}, {.lease = {"ann", "x"}, .time_limit = 2h}, now)),
      never_fits, "2 h", "60 min");
}

TEST_F(LedgerTest, WhatCannotFitNowWaitsWithItsReasonUntilItsDeadline) {
  EXPECT_THAT(all<Waiting>(ask(2)).at(0).reason, HasSubstr("no executor"));
  add_node("a", {0, 0});
  EXPECT_THAT(all<Waiting>(ask(1)).at(0).reason, HasSubstr("0 of 2 cores"));
  EXPECT_THAT(ledger.leases().at(1).reason, HasSubstr("room for 0"));
  EXPECT_EQ(ledger.next_deadline(), now + 10s);
  EXPECT_THAT(ledger.on_tick(now + 9s), IsEmpty());
  EXPECT_FAILS(throw_refusal(ledger.on_tick(now + 10s)), no_capacity, "after 10 s", "0 of 2 cores");
}

TEST_F(LedgerTest, ALeaseBeginsAtItsMinimumAndGrowsAfterThoseThatCannotStart) {
  add_node("a", {0, 0, 0});
  const Offer first = all<Offer>(ask(1)).at(0);
  EXPECT_EQ(all<Offer>(ask(3, {}, 1)).at(0).holding.workers, 2U);
  ask(1);
  const Offer third = all<Offer>(ledger.on_grant_ended("a", first.holding.id, now)).at(0);
  EXPECT_EQ(third.holding.lease.id, "3");
  EXPECT_EQ(all<Offer>(ledger.on_grant_ended("a", third.holding.id, now)).at(0).holding.lease.id,
            "2");
}

TEST_F(LedgerTest, ANodesReportRebuildsItsPartOfTheLedger) {
  const Holding held{GrantId{7}, {"ann", "old"}, 1, {1}, kGiB, now + 1h};
  ledger.on_register({"a", {0, 0}, 2 * kGiB, {held}}, now);
  EXPECT_EQ(ledger.leases().at(0).name.id, "old");
  EXPECT_THAT(all<Offer>(ask(2, {}, 1)).at(0).holding.cores, ElementsAre(0));
  EXPECT_FAILS(ledger.on_register({"b", {0}, kGiB, {held}}, now), protocol);
  EXPECT_EQ(ledger.inventory().stocks().size(), 1U);
}

TEST_F(LedgerTest, NoCoreAndNoByteIsGrantedTwice) {
  check_property(
      [this] {
        ledger = Ledger(1h, GrantId{100});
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
            decisions = ledger.on_grant_ended(ended->node, ended->holding.id, now);
            held.erase(ended);
          }
          std::ranges::copy(all<Offer>(decisions), std::back_inserter(held));

          std::set<std::pair<std::string, unsigned>> cores;
          std::map<std::string, Bytes> memory;
          for (const Offer& offer : held) {
            for (const unsigned core : offer.holding.cores)
              RC_ASSERT(cores.emplace(offer.node, core).second);
            RC_ASSERT((memory[offer.node] += offer.holding.memory()) <= 8 * kGiB);
          }
          RC_ASSERT(ledger.inventory().totals().idle_cores == 15 - cores.size());
        }
      },
      100);
}

}  // namespace
}  // namespace fallow::test
