#pragma once

#include <vector>

namespace fallow::test {

/// Work that is bound by memory bandwidth: its arrays are larger than any cache.
class Stream {
 public:
  /// Returns the bytes that it read and wrote.
  double pass() {
    for (std::size_t i = 0; i < kLength; ++i) sums_[i] += terms_[i];
    return 3.0 * kLength * sizeof(double);
  }

 private:
  static constexpr std::size_t kLength = std::size_t{24} << 20;

  std::vector<double> sums_ = std::vector<double>(kLength, 0);
  std::vector<double> terms_ = std::vector<double>(kLength, 1);
};

}  // namespace fallow::test
