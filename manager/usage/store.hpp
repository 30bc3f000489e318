#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "common/base/sqlite.hpp"
#include "manager/usage/record.hpp"

namespace fallow::manager {

/// The usage database. Records are cumulative, so one that comes twice or late changes nothing.
/// It waits for the disk. Not thread-safe.
class UsageStore {
 public:
  static constexpr int kSchemaVersion = 3;
  static constexpr std::size_t kMostRows = 100'000;

  /// What the store had not heard before.
  struct News {
    std::vector<const UsageRecord*> started;
    std::vector<const UsageRecord*> ended;
  };

  /// Makes the file if there is none. ":memory:" keeps nothing.
  explicit UsageStore(const std::string& path);

  /// Stores all of them or, if it or `before_commit` throws, none.
  void add(std::span<const UsageRecord> records,
           const std::function<void(const News&)>& before_commit);
  std::vector<UsageRow> query(const UsageQuery& query);

  /// `time` and `since` are in seconds since 1970.
  void add_incident_counts(std::int64_t time, const IncidentCounts& incident_counts);
  Harvest harvest(std::int64_t since);

  /// Operators' reasons by node, and by "" for the whole cluster. An empty reason is a resumption.
  std::map<std::string, std::string> drains();
  void set_drain(const std::string& node, const std::string& reason);

 private:
  void prepare();
  void add_one(const UsageRecord& record, News& news);
  void spread(std::int64_t row, std::int64_t from_ms, std::int64_t to_ms, const Consumption& added);

  sqlite::Database database_;
};

}  // namespace fallow::manager
