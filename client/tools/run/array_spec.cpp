#include "client/tools/run/array_spec.hpp"

#include <algorithm>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {

ArraySpec::ArraySpec(const std::string& text) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds)
      fail(ErrorCode::invalid_argument, "--array {} {}. Write it as 1-100, 1,3,5-9:2 or 1-100%10",
           quote(text), problem);
  };
  const auto whole = [&](std::string_view part) {
    const auto number = to_number<std::uint64_t>(trim(part));
    require(number.has_value(), fmt::format("has {} in place of a whole number", quote(part)));
    return number.value_or(0);
  };
  const std::size_t percent = text.find('%');
  if (percent != std::string::npos)
    most_at_once = static_cast<int>(std::min(whole(text.substr(percent + 1)), kMostItems));
  std::string_view list = trim(std::string_view(text).substr(0, percent));
  // As squeue prints it.
  if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);
  require(!list.empty(), "has no numbers");
  for (const std::string& part : split(list, ',')) {
    const std::size_t colon = part.find(':');
    const std::string range = part.substr(0, colon);
    const std::size_t dash = range.find('-');
    require(dash != 0, "has a negative number");
    require(colon == std::string::npos || dash != std::string::npos, "has a step with no range");
    const std::uint64_t first = whole(range.substr(0, dash));
    const std::uint64_t last = dash == std::string::npos ? first : whole(range.substr(dash + 1));
    const std::uint64_t step = colon == std::string::npos ? 1 : whole(part.substr(colon + 1));
    require(first <= last, "has a range that goes backwards");
    require(step > 0, "has a step of 0");
    const std::uint64_t steps = (last - first) / std::max<std::uint64_t>(step, 1);
    require(steps < kMostItems - numbers.size(), fmt::format("has over {} numbers", kMostItems));
    for (std::uint64_t i = 0; i <= steps; ++i) numbers.push_back(first + i * step);
  }
  if (list.find(',') == std::string_view::npos) return;
  std::ranges::sort(numbers);
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
}

}  // namespace fallow::cli
