#pragma once

#include <map>

#include "benchmarks/latency.hpp"

namespace fallow::bench {

struct Report {
  std::vector<Result> results;
  /// The transports that could not be used, and why.
  std::map<std::string, std::string> skipped;

  [[nodiscard]] std::string as_table() const;
  [[nodiscard]] std::string as_json() const;
};

}  // namespace fallow::bench
