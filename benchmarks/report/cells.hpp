#pragma once

#include "benchmarks/report/report.hpp"

namespace fallow::bench {

using Cells = std::vector<std::vector<std::string>>;

/// A chapter's results as people read them, without the columns that none fills. The first row has
/// the headings, as Table takes them.
Cells cells_of(const Chapter& chapter);

inline constexpr const char* kHowToRead =
    "Each +- is the wider side of a 95% confidence interval. A ratio is the median over short runs "
    "that alternate with the baseline's.";

}  // namespace fallow::bench
