#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "common/base/sqlite.hpp"

namespace fallow::agent {

/// The agent's database. Work that comes while a commit runs shares the next one. Thread-safe.
class Journal : NonMovable {
 public:
  /// For the work that `run` is given.
  class Tables {
   public:
    /// `sql` must be a literal.
    template <class... Values>
    sqlite::Statement& query(const char* sql, const Values&... values) {
      const auto [found, is_new] = statements_.try_emplace(sql, database_, sql);
      return found->second.reset(values...);
    }
    /// Returns how many rows it has changed.
    template <class... Values>
    int change(const char* sql, const Values&... values) {
      query(sql, values...).step();
      return sqlite3_changes(database_.get());
    }
    [[nodiscard]] std::int64_t last_id() const {
      return sqlite3_last_insert_rowid(database_.get());
    }

   private:
    friend class Journal;

    sqlite::Database database_;
    std::map<const char*, sqlite::Statement> statements_;
  };

  /// `confirm` runs after each commit, before anybody hears of it. It must not throw.
  Journal(const std::string& folder, std::function<void()> confirm);

  /// Returns what `work` does, once all that it has written or read is on disk. If another's work
  /// fails it runs again, so it must change nothing but the tables.
  template <class Work>
  auto run(const Work& work) {
    using Result = decltype(work(tables_));
    if constexpr (std::is_void_v<Result>) {
      await({[&] { work(tables_); }});
    } else {
      Result result{};
      await({[&] { result = work(tables_); }});
      return result;
    }
  }

  /// Work that comes later never returns.
  void close();

 private:
  struct Job {
    std::function<void()> work;
    std::exception_ptr failure{};
    bool is_done = false;
    std::condition_variable turn{};
  };

  void await(Job job);
  void commit(std::span<Job* const> group);
  void end_statements();
  [[nodiscard]] Error explain(const Error& error) const;

  std::string path_;
  std::function<void()> confirm_;
  Tables tables_;
  std::mutex mutex_;
  std::vector<Job*> waiting_;
  bool is_committing_ = false;
};

}  // namespace fallow::agent
