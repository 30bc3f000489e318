#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/users.hpp"

namespace fallow::manager {

struct Consumption {
  // Core-seconds.
  double held = 0;
  double in_functions = 0;
  double polling = 0;
  double memory = 0;  ///< Byte-seconds.
  std::int64_t calls = 0;
};

/// What a node says that one grant has used so far.
struct UsageRecord {
  std::string node;
  std::uint64_t grant = 0;
  std::string lease{};
  UserId user = 0;
  std::string label{};
  std::string code_digest{};
  unsigned cores = 0;
  std::int64_t started_ms = 0;  ///< Since 1970.
  std::int64_t elapsed_ms = 0;
  Consumption used{};
  bool is_final = false;
  std::string account{};
};

struct IncidentCounts {
  std::int64_t reclaims = 0;
  std::int64_t failures = 0;
};

/// The whole cluster's figures.
struct Harvest {
  struct Period {
    std::int64_t start = 0;  ///< Seconds since 1970.
    double held = 0;         ///< Core-seconds.
    double in_functions = 0;
    std::int64_t calls = 0;
    IncidentCounts incident_counts{};
  };

  std::vector<Period> hours;  ///< The latest that had anything, oldest first.
  Period ever;
};

struct UsageQuery {
  std::optional<UserId> user{};
  // Seconds since 1970.
  std::int64_t since = 0;
  std::int64_t until = INT64_MAX;
  bool by_lease = false;
  bool by_account = false;  ///< In place of by user.
  std::string account{};    ///< Empty is any.
};

struct UsageRow {
  UserId user = 0;
  std::string lease;
  std::string label;
  std::int64_t leases = 0;
  Consumption used;
  std::string account;
};

}  // namespace fallow::manager
