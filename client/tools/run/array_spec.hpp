#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fallow::cli {

/// Of a range, and of a product of lists.
inline constexpr std::size_t kMostItems = 10'000'000;

/// As `sbatch --array` takes it: "1,3,5-9:2%4".
struct ArraySpec {
  explicit ArraySpec(const std::string& text);

  std::vector<std::uint64_t> numbers;  ///< Sorted, and each once.
  int most_at_once = 0;                ///< 0 for no limit.
};

}  // namespace fallow::cli
