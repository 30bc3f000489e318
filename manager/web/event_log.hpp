#pragma once

#include <deque>

#include "common/http/metrics.hpp"
#include "common/rpc/incidents.hpp"

namespace fallow::manager {

/// What has happened since the manager started.
struct EventLog {
  struct Entry {
    std::int64_t unix_ms = 0;  ///< Of the last time.
    std::string node;
    v1::Incident incident;
  };
  /// Of each kind, so that routine reclaims do not push out the rare failure.
  static constexpr std::size_t kMostEntries = 50;

  std::map<std::string, std::deque<Entry>> latest;  ///< By kind, newest first.
  std::map<std::string, double> incidents = rpc::no_incidents(v1::Incident::Kind_MAX);
  double grants = 0;
  http::Histogram waits;

  /// One that repeats a recent entry adds to its count.
  void add(Entry entry);
};

}  // namespace fallow::manager
