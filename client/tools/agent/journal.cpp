#include "client/tools/agent/journal.hpp"

#include <filesystem>
#include <thread>

#include "common/base/fd.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

constexpr int kVersion = 1;

/// A column that ends in _record has a message of client/agent/messages.hpp.
constexpr const char* kSchema = R"(
  BEGIN;
  CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, submitted_ms INTEGER,
    state INTEGER DEFAULT 0, done INTEGER DEFAULT 0, failed INTEGER DEFAULT 0,
    exit_status INTEGER DEFAULT 0, ended_ms INTEGER DEFAULT 0, log_start INTEGER DEFAULT 0,
    has_begun INTEGER DEFAULT 0, lease TEXT DEFAULT '', obstacle TEXT DEFAULT '', info_record BLOB);
  CREATE TABLE specs (batch INTEGER PRIMARY KEY, spec_record BLOB);
  CREATE TABLE items (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT, batch INTEGER, number INTEGER, position INTEGER,
    state INTEGER, in_files INTEGER, tag BLOB, failure BLOB, out BLOB, errors BLOB, result BLOB,
    UNIQUE (batch, number));
  CREATE TABLE functions (name TEXT PRIMARY KEY, deployed_ms INTEGER, deployment_record BLOB);
  CREATE TABLE entries (name BLOB, key BLOB, kind INTEGER, value BLOB, PRIMARY KEY (name, key))
    WITHOUT ROWID;
  CREATE TABLE locks (
    fence INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB, key BLOB, holder TEXT, ticket INTEGER,
    UNIQUE (name, key));
  CREATE TABLE histories (
    id TEXT, position INTEGER, effect INTEGER, written_ms INTEGER, reply_record BLOB,
    PRIMARY KEY (id, position)) WITHOUT ROWID;
  PRAGMA user_version = 1;
  COMMIT;
)";

}  // namespace

Journal::Journal(const std::string& folder, std::function<void()> confirm)
    : path_(folder + "/journal.db"), confirm_(std::move(confirm)) {
  sqlite3* opened = nullptr;
  // We own the folder, so it needs no locks, and no index in shared memory, which NFS would break.
  sqlite3_open_v2(path_.c_str(), &opened,
                  SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, "unix-none");
  tables_.database_.reset(opened);
  int version = 0;
  try {
    sqlite::execute(tables_.database_, "PRAGMA locking_mode = EXCLUSIVE");
    sqlite::Statement& asked = tables_.query("PRAGMA user_version");
    if (asked.step()) asked.read(version);
    end_statements();
    if (version == 0) sqlite::execute(tables_.database_, "PRAGMA auto_vacuum = FULL");
    if (version <= kVersion)
      sqlite::execute(tables_.database_,
                      "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                      "PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY");
    if (version == 0) sqlite::execute(tables_.database_, kSchema);
  } catch (const Error& error) {
    throw explain(error);
  }
  sync_path(folder);
  if (version > kVersion)
    fail(ErrorCode::version_mismatch,
         "{} is of a later release. Upgrade Fallow, or set FALLOW_STATE to another folder",
         quote(path_));
}

Error Journal::explain(const Error& error) const {
  const int code = sqlite3_errcode(tables_.database_.get());
  const bool is_damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
  return make_error(ErrorCode::system, "cannot use the journal {}: {}. {}", printable(path_),
                    error.what(),
                    is_damaged ? "Restore it, or set FALLOW_STATE to another folder"
                               : "If the disk or your quota is full, free some space");
}

void Journal::end_statements() {
  for (auto& [sql, statement] : tables_.statements_) statement.reset();
}

void Journal::commit(std::span<Job* const> group) {
  std::exception_ptr failure;
  try {
    tables_.change("BEGIN");
    for (Job* job : group) job->work();
    end_statements();
    tables_.change("COMMIT");
    return;
  } catch (const Error& error) {
    failure = std::make_exception_ptr(error.code() == ErrorCode::system ? explain(error) : error);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  end_statements();
  sqlite3_exec(tables_.database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
  if (group.size() == 1) return void(group[0]->failure = failure);
  for (Job* const& job : group) commit({&job, 1});
}

void Journal::await(Job job) {
  std::unique_lock lock(mutex_);
  waiting_.push_back(&job);
  job.turn.wait(lock, [&] { return job.is_done || !is_committing_; });
  if (!job.is_done) {
    is_committing_ = true;
    const std::vector<Job*> group = std::exchange(waiting_, {});
    lock.unlock();
    commit(group);
    confirm_();
    lock.lock();
    is_committing_ = false;
    if (!waiting_.empty()) waiting_.front()->turn.notify_one();
    for (Job* each : group) {
      each->is_done = true;
      each->turn.notify_one();
    }
  }
  if (job.failure) std::rethrow_exception(job.failure);
}

void Journal::close() {
  for (std::unique_lock lock(mutex_); std::exchange(is_committing_, true); lock.lock()) {
    lock.unlock();
    std::this_thread::sleep_for(1ms);
  }
  tables_.statements_.clear();
  tables_.database_.reset();
}

}  // namespace fallow::agent
