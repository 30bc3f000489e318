#pragma once

#include <iterator>
#include <sstream>

#include "benchmarks/measure/statistics.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

/// What helpers and other people's tools print.
namespace fallow::bench {

inline std::vector<std::string> words_in(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

inline Run numbers_in(const std::string& line) {
  Run numbers;
  for (const std::string& word : words_in(line)) {
    if (const auto number = to_number<double>(word)) numbers.push_back(*number);
  }
  if (numbers.empty()) fail(ErrorCode::protocol, "a helper printed {}", quote(line));
  return numbers;
}

}  // namespace fallow::bench
