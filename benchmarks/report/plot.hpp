#pragma once

#include "benchmarks/report/report.hpp"

namespace fallow::bench {

/// `text` as text in HTML or SVG.
std::string escaped(std::string_view text);

/// SVG figures: one for each family of curves, and one of the cases that are on no curve.
std::vector<std::string> plots_of(const Chapter& chapter);

}  // namespace fallow::bench
