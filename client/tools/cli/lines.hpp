#pragma once

#include <string>
#include <vector>

namespace fallow::cli {

struct Line {
  std::size_t number = 0;  ///< From 1.
  std::string text;
};

/// The lines of a file, or with "-" of standard input, less those that are blank. It may have a
/// byte-order mark and any system's line ends. Nothing else is taken off a line.
std::vector<Line> read_lines(const std::string& path);

}  // namespace fallow::cli
