#pragma once

#include <fallow/client.hpp>

#include "benchmarks/pairs.hpp"

namespace fallow::bench {

struct Result {
  std::string transport;
  std::string node;
  std::string state;  ///< "hot" or "warm".
  std::size_t bytes = 0;
  std::string baseline;
  Comparison timing;
  /// On verbs, for each call.
  std::optional<double> client_requests{};
  std::optional<double> worker_requests{};
};

/// Times calls over one transport against its baselines, each case for `length`.
std::vector<Result> measure_latency(const Client& client, const std::string& transport,
                                    Duration length);

}  // namespace fallow::bench
