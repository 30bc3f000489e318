#include <fstream>

#include "manager/usage/audit.hpp"
#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

using namespace manager;

constexpr std::int64_t kHour = 3600;
constexpr std::int64_t kStart = 490'000 * kHour;

/// One core for `seconds`, half of it in functions, with a call each second.
UsageRecord record_of(std::uint64_t grant, UserId user, std::int64_t seconds,
                      bool is_final = false) {
  const auto held = static_cast<double>(seconds);
  return {"node",
          grant,
          fmt::format("lease-{}", grant),
          user,
          "it's \"x\".so",
          "abc",
          1,
          kStart * 1000,
          seconds * 1000,
          {held, held / 2, held / 4, held * 1024, seconds},
          is_final};
}

void add(UsageStore& store, const UsageRecord& record) {
  store.add({&record, 1}, [](const auto&) {});
}

TEST(Usage, ReportsThatComeTwiceOrLateCountOnce) {
  check_property(
      [] {
        std::vector<UsageRecord> records{record_of(1, 7, 9000, true)};
        for (const int seconds : *rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 9001))) {
          const auto place = *rc::gen::inRange<std::ptrdiff_t>(0, std::ssize(records) + 1);
          records.insert(records.begin() + place, record_of(1, 7, seconds, seconds == 9000));
        }
        UsageStore store(":memory:");
        std::size_t news = 0;
        for (int pass = 0; pass < 2; ++pass) {
          store.add(records, [&](const UsageStore::News& heard) {
            news += heard.started.size() + heard.ended.size();
          });
        }
        const Consumption used = store.query({}).at(0).used;
        RC_ASSERT(news == 2U && used.calls == 9000 && std::abs(used.held - 9000) < 1e-6);
      },
      40);
}

TEST(Usage, ItIsSummedByUserLeaseAndPeriod) {
  UsageStore store(":memory:");
  add(store, record_of(1, 7, 3 * kHour));
  add(store, record_of(2, 7, 100));
  add(store, record_of(3, 8, 10));
  const auto all = store.query({});
  ASSERT_EQ(all.size(), 2U);
  EXPECT_TRUE(all[0].user == 7 && all[0].leases == 2 && all[0].used.calls == 3 * kHour + 100);
  EXPECT_EQ(store.query({.user = 8}).at(0).used.polling, 2.5);
  EXPECT_EQ(store.query({.by_lease = true}).at(0).label, "it's \"x\".so");
  const auto second_hour = store.query({.since = kStart + kHour, .until = kStart + 2 * kHour});
  ASSERT_EQ(second_hour.size(), 1U);
  EXPECT_DOUBLE_EQ(second_hour[0].used.held, kHour);
  EXPECT_THAT(store.query({.until = kStart}), IsEmpty());
}

TEST(Usage, ABatchThatFailsLeavesNothingAndCanComeAgain) {
  UsageStore store(":memory:");
  const std::array records{record_of(1, 7, 10, true)};
  EXPECT_FAILS(store.add(records, [](const auto&) { fail_errno("write", ENOSPC); }), system);
  EXPECT_THAT(store.query({}), IsEmpty());
  add(store, records[0]);
  EXPECT_EQ(store.query({}).at(0).used.calls, 10);
}

void write_database(const std::string& path, const std::string& sql) {
  sqlite3* opened = nullptr;
  sqlite3_open(path.c_str(), &opened);
  sqlite::execute(sqlite::Database(opened), sql.c_str());
}

UsageStore store_of_schema(int version, const Folder& folder) {
  std::ostringstream dump;
  dump << std::ifstream(fmt::format(FALLOW_TESTS "/unit/manager/data/usage-v{}.sql", version))
              .rdbuf();
  write_database(folder / "usage.db", dump.str());
  return UsageStore(folder / "usage.db");
}

TEST(Usage, ADatabaseOfSchemaOneOpensWholeAndCarriesOn) {
  const Folder folder;
  UsageStore store = store_of_schema(1, folder);
  EXPECT_EQ(store.query({}).at(0).used.held, 100);
  EXPECT_EQ(store.harvest(0).ever.held, 100);
  add(store, record_of(1, 7, 150, true));
  EXPECT_EQ(store.query({}).at(0).used.held, 150);
  EXPECT_EQ(store.harvest(0).ever.held, 150);
  store.set_drain("node", "why");
  EXPECT_EQ(UsageStore(folder / "usage.db").drains().at("node"), "why");
}

TEST(Usage, DatabasesOfLaterSchemasOpenWhole) {
  for (const int version : {2, 3}) {
    const Folder folder;
    UsageStore store = store_of_schema(version, folder);
    EXPECT_EQ(store.query({.by_account = true}).at(0).account, "physics");
    EXPECT_EQ(store.query({.account = "physics"}).at(0).used.held, 100);
    EXPECT_EQ(store.drains().at("node"), "bad fan");
    const Harvest::Period hour = store.harvest(0).hours.at(0);
    EXPECT_EQ(std::tuple(hour.start, hour.held, hour.in_functions, hour.calls),
              std::tuple(1'764'000'000, 100, 50, 100));
    EXPECT_EQ(hour.incident_counts.reclaims, version == 3 ? 4 : 0);
  }
}

TEST(Usage, TheHarvestHasEachHourSinceATimeAndTheSumOfAll) {
  UsageStore store(":memory:");
  store.add_incident_counts(3600, {1, 2});
  store.add_incident_counts(7199, {10, 20});
  store.add_incident_counts(7200, {100, 0});
  const Harvest harvest = store.harvest(7200);
  ASSERT_EQ(harvest.hours.size(), 1U);
  EXPECT_EQ(harvest.hours[0].incident_counts.reclaims, 100);
  EXPECT_EQ(harvest.ever.incident_counts.reclaims, 111);
  EXPECT_EQ(harvest.ever.incident_counts.failures, 22);
}

TEST(Usage, AFileThatIsNotOursToReadIsLeftAsItIs) {
  const Folder folder;
  const UsageStore made(folder / "new/usage.db");
  EXPECT_EQ(std::filesystem::status(folder / "new/usage.db").permissions(),
            std::filesystem::perms(0600));
  write_database(folder / "new/usage.db", "PRAGMA user_version = 99");
  EXPECT_FAILS(UsageStore(folder / "new/usage.db"), bad_config, "schema 99", "later release");
  write_database(folder / "other.db", "CREATE TABLE t (x)");
  EXPECT_FAILS(UsageStore(folder / "other.db"), bad_config, "another program's");
  const std::string notes = folder.write("notes", std::string(200, 'x'));
  EXPECT_FAILS(UsageStore{notes}, bad_config, "not a database");
  EXPECT_EQ(std::filesystem::file_size(notes), 200U);
}

TEST(Audit, EachEventIsOneLineEvenAfterOneThatWasCutShort) {
  const Folder folder;
  const std::string path = folder.write("audit.log", "{\"cut");
  const UsageRecord record = record_of(255, 7, 61, true);
  AuditLog(path).write({{}, {&record}});
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  EXPECT_EQ(
      text.str(),
      "{\"cut\n"
      R"({"version":1,"time":"2025-11-24T16:01:01.000Z","event":"ended","uid":7,"lease":"lease-255",)"
      R"("node":"node","grant":"00000000000000ff","cores":1,"code":"it's \"x\".so","sha256":"abc"})"
      "\n");
}

}  // namespace
}  // namespace fallow::test
