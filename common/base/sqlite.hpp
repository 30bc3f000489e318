#pragma once

#include <sqlite3.h>

#include <concepts>
#include <string>

#include "common/base/fail.hpp"
#include "common/base/handle.hpp"

/// As much of SQLite as Fallow needs. Values are always bound, never part of the SQL.
namespace fallow::sqlite {

using Database = Handle<sqlite3, sqlite3_close_v2>;

inline void execute(const Database& database, const char* sql) {
  if (sqlite3_exec(database.get(), sql, nullptr, nullptr, nullptr) != SQLITE_OK) {
    throw Error(ErrorCode::system, sqlite3_errmsg(database.get()));
  }
}

template <class T>
concept Integer = std::integral<T> || std::is_enum_v<T>;

/// Bytes that need not be text.
struct Blob {
  std::string_view bytes;
};

class Statement {
 public:
  template <class... Values>
  Statement(const Database& database, const char* sql, const Values&... values)
      : database_(database.get()) {
    sqlite3_stmt* prepared = nullptr;
    check(sqlite3_prepare_v2(database_, sql, -1, &prepared, nullptr));
    statement_.reset(prepared);
    reset(values...);
  }

  /// Makes it ready to run from its start, with these values.
  template <class... Values>
  Statement& reset(const Values&... values) {
    sqlite3_reset(statement_.get());
    [[maybe_unused]] int index = 0;
    (check(bind(++index, values)), ...);
    return *this;
  }

  /// Runs it as far as its next row, and returns whether there is one.
  bool step() {
    const int result = sqlite3_step(statement_.get());
    if (result != SQLITE_ROW && result != SQLITE_DONE) check(result);
    return result == SQLITE_ROW;
  }

  /// The row's columns, in order.
  template <class... Values>
  void read(Values&... values) const {
    int index = 0;
    (get(index++, values), ...);
  }

 private:
  void check(int result) const {
    if (result != SQLITE_OK) throw Error(ErrorCode::system, sqlite3_errmsg(database_));
  }

  int bind(int index, Integer auto value) {
    return sqlite3_bind_int64(statement_.get(), index, static_cast<sqlite3_int64>(value));
  }
  int bind(int index, double value) { return sqlite3_bind_double(statement_.get(), index, value); }
  int bind(int index, const std::string& value) {
    return sqlite3_bind_text64(statement_.get(), index, value.data(), value.size(),
                               SQLITE_TRANSIENT, SQLITE_UTF8);
  }

  int bind(int index, const Blob& value) {
    return sqlite3_bind_blob64(statement_.get(), index,
                               value.bytes.empty() ? "" : value.bytes.data(), value.bytes.size(),
                               SQLITE_TRANSIENT);
  }

  template <Integer T>
  void get(int index, T& value) const {
    value = static_cast<T>(sqlite3_column_int64(statement_.get(), index));
  }
  void get(int index, double& value) const {
    value = sqlite3_column_double(statement_.get(), index);
  }
  void get(int index, std::string& value) const {
    const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_.get(), index));
    value.assign(bytes == nullptr ? "" : bytes,
                 static_cast<std::size_t>(sqlite3_column_bytes(statement_.get(), index)));
  }

  sqlite3* database_;
  Handle<sqlite3_stmt, sqlite3_finalize> statement_;
};

}  // namespace fallow::sqlite
