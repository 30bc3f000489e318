#pragma once

#include "benchmarks/report/report.hpp"

namespace fallow::bench {

/// How one report differs from an earlier one, beyond the noise.
struct Changes {
  Changes(const Report& before, const Report& after);

  std::size_t compared = 0;
  std::size_t slower = 0;
  std::size_t faster = 0;
  /// A table of those that have changed, the counts, and what makes the comparison doubtful.
  std::string text;
};

}  // namespace fallow::bench
