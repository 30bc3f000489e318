#include "manager/usage/store.hpp"

#include <fcntl.h>

#include <array>

#include "common/base/fd.hpp"
#include "common/base/text.hpp"

namespace fallow::manager {
namespace {

using sqlite::execute;
using sqlite::Statement;

constexpr int kApplicationId = 0x46414c57;  // "FALW"
constexpr std::int64_t kHourMs = 3'600'000;

// Each step makes the next schema from the last, and never changes.
// `grants` has each grant's latest totals, and `hours` the same amounts by when they were used.
// `harvest` has each hour's sums, so that the page need not add up every grant.
constexpr std::array<const char*, UsageStore::kSchemaVersion> kSchemaSteps{R"(
  CREATE TABLE grants (
    id INTEGER PRIMARY KEY,
    node TEXT NOT NULL, grant_id INTEGER NOT NULL,
    lease TEXT NOT NULL, uid INTEGER NOT NULL, label TEXT NOT NULL, code_digest TEXT NOT NULL,
    cores INTEGER NOT NULL, started_ms INTEGER NOT NULL,
    elapsed_ms INTEGER NOT NULL DEFAULT 0, ended INTEGER NOT NULL DEFAULT 0,
    held REAL NOT NULL DEFAULT 0, in_functions REAL NOT NULL DEFAULT 0,
    polling REAL NOT NULL DEFAULT 0, memory REAL NOT NULL DEFAULT 0,
    calls INTEGER NOT NULL DEFAULT 0,
    UNIQUE (node, grant_id));
  CREATE TABLE hours (
    hour INTEGER NOT NULL, id INTEGER NOT NULL REFERENCES grants,
    held REAL NOT NULL, in_functions REAL NOT NULL, polling REAL NOT NULL, memory REAL NOT NULL,
    calls INTEGER NOT NULL,
    PRIMARY KEY (hour, id)) WITHOUT ROWID;
)",
                                                                           R"(
  ALTER TABLE grants ADD COLUMN account TEXT NOT NULL DEFAULT '';
  CREATE TABLE drains (node TEXT PRIMARY KEY, reason TEXT NOT NULL);
)",
                                                                           R"(
  CREATE TABLE harvest (
    hour INTEGER PRIMARY KEY,
    held REAL NOT NULL DEFAULT 0, in_functions REAL NOT NULL DEFAULT 0,
    calls INTEGER NOT NULL DEFAULT 0,
    reclaims INTEGER NOT NULL DEFAULT 0, failures INTEGER NOT NULL DEFAULT 0);
  INSERT INTO harvest (hour, held, in_functions, calls)
    SELECT hour, total(held), total(in_functions), CAST(total(calls) AS INTEGER) FROM hours GROUP BY hour;
)"};

int number_from(const sqlite::Database& database, const char* sql) {
  Statement statement(database, sql);
  int number = 0;
  if (statement.step()) statement.read(number);
  return number;
}

}  // namespace

UsageStore::UsageStore(const std::string& path) {
  try {
    if (path != ":memory:") {
      make_folder_for(path);
      // SQLite would let everybody read it.
      Fd(check_system(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), "open it")).reset();
    }
    sqlite3* opened = nullptr;
    const int result = sqlite3_open(path.c_str(), &opened);
    database_.reset(opened);
    if (result != SQLITE_OK) throw Error(ErrorCode::system, sqlite3_errstr(result));
    sqlite3_busy_timeout(opened, 5000);
    prepare();
  } catch (const Error& error) {
    fail(ErrorCode::bad_config,
         "usage database {}: {}. It is left as it is: fix it, or set usage.database", quote(path),
         error.what());
  }
}

void UsageStore::prepare() {
  execute(database_, "PRAGMA synchronous = FULL; BEGIN IMMEDIATE");
  if (number_from(database_, "SELECT count(*) FROM sqlite_master") == 0) {
    execute(database_, fmt::format("PRAGMA application_id = {}", kApplicationId).c_str());
  }
  if (number_from(database_, "PRAGMA application_id") != kApplicationId) {
    fail(ErrorCode::bad_config, "it is another program's");
  }
  const int version = number_from(database_, "PRAGMA user_version");
  if (version < 0 || version > kSchemaVersion) {
    fail(ErrorCode::bad_config, "it has schema {}, from a later release, and this one reads {}",
         version, kSchemaVersion);
  }
  for (int step = version; step < kSchemaVersion; ++step) {
    execute(database_, kSchemaSteps.at(static_cast<std::size_t>(step)));
    execute(database_, fmt::format("PRAGMA user_version = {}", step + 1).c_str());
  }
  execute(database_, "COMMIT");
}

void UsageStore::add(std::span<const UsageRecord> records,
                     const std::function<void(const News&)>& before_commit) {
  // Exclusive, so that a reader cannot fail the commit after `before_commit` has had its effect.
  execute(database_, "BEGIN EXCLUSIVE");
  try {
    News news;
    for (const UsageRecord& record : records) add_one(record, news);
    before_commit(news);
    execute(database_, "COMMIT");
  } catch (...) {
    sqlite3_exec(database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void UsageStore::add_one(const UsageRecord& record, News& news) {
  Statement(database_,
            "INSERT OR IGNORE INTO grants (node, grant_id, lease, uid, label, code_digest, cores, "
            "started_ms, account) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            record.node, record.grant, record.lease, record.user, record.label, record.code_digest,
            record.cores, record.started_ms, record.account)
      .step();
  if (sqlite3_changes(database_.get()) > 0) news.started.push_back(&record);

  Statement known(
      database_,
      "SELECT id, started_ms, elapsed_ms, ended, held, in_functions, polling, memory, calls "
      "FROM grants WHERE node = ? AND grant_id = ?",
      record.node, record.grant);
  std::int64_t row = 0;
  UsageRecord old;
  Consumption& was = old.used;
  known.step();
  known.read(row, old.started_ms, old.elapsed_ms, old.is_final, was.held, was.in_functions,
             was.polling, was.memory, was.calls);
  if (old.is_final || record.elapsed_ms < old.elapsed_ms) return;
  if (record.is_final) news.ended.push_back(&record);

  const Consumption& told = record.used;
  const Consumption now{std::max(told.held, was.held),
                        std::max(told.in_functions, was.in_functions),
                        std::max(told.polling, was.polling), std::max(told.memory, was.memory),
                        std::max(told.calls, was.calls)};
  Statement(database_,
            "UPDATE grants SET elapsed_ms = ?, ended = ?, held = ?, in_functions = ?, polling = ?, "
            "memory = ?, calls = ? WHERE id = ?",
            record.elapsed_ms, record.is_final, now.held, now.in_functions, now.polling, now.memory,
            now.calls, row)
      .step();
  spread(row, old.started_ms + old.elapsed_ms, old.started_ms + record.elapsed_ms,
         {now.held - was.held, now.in_functions - was.in_functions, now.polling - was.polling,
          now.memory - was.memory, now.calls - was.calls});
}

/// Shares what was added between two reports evenly over the time between them.
void UsageStore::spread(std::int64_t row, std::int64_t from_ms, std::int64_t to_ms,
                        const Consumption& added) {
  to_ms = std::max(to_ms, from_ms + 1);
  std::int64_t calls_left = added.calls;
  for (std::int64_t start = from_ms, end = 0; start < to_ms; start = end) {
    end = std::min(to_ms, (start / kHourMs + 1) * kHourMs);
    const double part = static_cast<double>(end - start) / static_cast<double>(to_ms - from_ms);
    const auto calls =
        end == to_ms ? calls_left
                     : std::min(calls_left,
                                static_cast<std::int64_t>(part * static_cast<double>(added.calls)));
    calls_left -= calls;
    Statement(database_,
              "INSERT INTO hours VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (hour, id) DO "
              "UPDATE SET "
              "held = held + ?3, in_functions = in_functions + ?4, polling = polling + ?5, "
              "memory = memory + ?6, calls = calls + ?7",
              start / kHourMs, row, part * added.held, part * added.in_functions,
              part * added.polling, part * added.memory, calls)
        .step();
    Statement(database_,
              "INSERT INTO harvest (hour, held, in_functions, calls) VALUES (?1, ?2, ?3, ?4) "
              "ON CONFLICT (hour) DO UPDATE SET "
              "held = held + ?2, in_functions = in_functions + ?3, calls = calls + ?4",
              start / kHourMs, part * added.held, part * added.in_functions, calls)
        .step();
  }
}

void UsageStore::add_incident_counts(std::int64_t time, const IncidentCounts& incident_counts) {
  Statement(database_,
            "INSERT INTO harvest (hour, reclaims, failures) VALUES (?1, ?2, ?3) "
            "ON CONFLICT (hour) DO UPDATE SET reclaims = reclaims + ?2, failures = failures + ?3",
            time / 3600, incident_counts.reclaims, incident_counts.failures)
      .step();
}

Harvest UsageStore::harvest(std::int64_t since) {
  const auto read = [](const Statement& statement, Harvest::Period& period) {
    statement.read(period.start, period.held, period.in_functions, period.calls,
                   period.incident_counts.reclaims, period.incident_counts.failures);
  };
  Harvest harvest;
  for (Statement hours(database_,
                       "SELECT hour * 3600, held, in_functions, calls, reclaims, failures "
                       "FROM harvest WHERE hour >= ? ORDER BY hour",
                       since / 3600);
       hours.step();)
    read(hours, harvest.hours.emplace_back());
  Statement ever(database_,
                 "SELECT min(hour) * 3600, total(held), total(in_functions), total(calls), "
                 "total(reclaims), total(failures) FROM harvest");
  if (ever.step()) read(ever, harvest.ever);
  return harvest;
}

std::vector<UsageRow> UsageStore::query(const UsageQuery& query) {
  Statement statement(
      database_,
      "SELECT CASE WHEN ?6 THEN 0 ELSE uid END AS who, CASE WHEN ?1 THEN lease ELSE '' END AS "
      "name, "
      "CASE WHEN ?1 THEN max(label) ELSE '' END, count(DISTINCT lease), total(h.held), "
      "total(h.in_functions), total(h.polling), total(h.memory), sum(h.calls), "
      "CASE WHEN ?1 OR ?6 THEN account ELSE '' END AS payer "
      "FROM hours h JOIN grants USING (id) WHERE hour BETWEEN ?2 AND ?3 AND (?4 OR uid = ?5) "
      "AND ?7 IN ('', account) GROUP BY who, name, payer "
      "ORDER BY who, CASE WHEN ?6 THEN payer END, min(started_ms)",
      query.by_lease, query.since / 3600, (std::max<std::int64_t>(query.until, 1) - 1) / 3600,
      !query.user, query.user.value_or(0), query.by_account, query.account);
  std::vector<UsageRow> rows;
  while (statement.step()) {
    if (rows.size() == kMostRows) {
      fail(ErrorCode::limit_exceeded,
           "the answer has more than {} rows. Ask for a shorter period, or one user", kMostRows);
    }
    UsageRow& row = rows.emplace_back();
    statement.read(row.user, row.lease, row.label, row.leases, row.used.held, row.used.in_functions,
                   row.used.polling, row.used.memory, row.used.calls, row.account);
  }
  return rows;
}

std::map<std::string, std::string> UsageStore::drains() {
  std::map<std::string, std::string> reasons;
  for (Statement statement(database_, "SELECT node, reason FROM drains"); statement.step();) {
    std::pair<std::string, std::string> row;
    statement.read(row.first, row.second);
    reasons.insert(std::move(row));
  }
  return reasons;
}

void UsageStore::set_drain(const std::string& node, const std::string& reason) {
  Statement(database_, "INSERT OR REPLACE INTO drains VALUES (?, ?)", node, reason).step();
}

}  // namespace fallow::manager
