#include "common/image/needs.hpp"

#include <algorithm>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/image/cuda.hpp"

namespace fallow::image {
namespace {

constexpr std::size_t kMostNamed = 32;

struct Comparison {
  std::string name;
  std::string sign{};
  std::string value{};
};

Comparison parse_comparison(const std::string& need) {
  const std::size_t equals = need.find('=');
  if (equals == std::string::npos) return {lower(trim(need))};
  const std::size_t sign = equals > 0 && need[equals - 1] == '>' ? equals - 1 : equals;
  return {lower(trim(need.substr(0, sign))), need.substr(sign, equals + 1 - sign),
          std::string(trim(need.substr(equals + 1)))};
}

/// The levels of the x86-64 psABI, as Linux names their parts.
Needs parts_of_level(const std::string& name) {
  if (name == "x86-64-v2") return {"sse2", "cx16", "popcnt", "sse3", "ssse3", "sse4_1", "sse4_2"};
  if (name == "x86-64-v3")
    return {"x86-64-v2", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"};
  if (name == "x86-64-v4")
    return {"x86-64-v3", "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"};
  return {};
}

std::string why_compares_badly(const Comparison& need, const std::string& has) {
  const bool is_met = need.sign == "="
                          ? lower(has) == lower(need.value)
                          : need.sign.empty() || version_in(has) >= version_in(need.value);
  if (is_met) return "";
  return fmt::format("its {} is {}, and {}{} is needed", need.name, has, need.value,
                     need.sign == "=" ? "" : " or later");
}

}  // namespace

std::vector<unsigned> version_in(std::string_view text) {
  std::vector<unsigned> numbers;
  for (const std::string& part : split(text, '.')) {
    const auto number = to_number<unsigned>(part);
    if (!number) break;
    numbers.push_back(*number);
  }
  return numbers;
}

std::string check_need(const std::string& need) {
  if (lower(need) == "sse4.1" || lower(need) == "sse4.2") return join(split(lower(need), '.'), "_");
  if (is_cuda_need(need)) return CudaCode::parse(need).as_need();
  const Comparison parts = parse_comparison(need);
  const bool is_name =
      !parts.name.empty() &&
      parts.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.+") == std::string::npos;
  if (is_name && printable(need) == need && parts.sign.empty() == parts.value.empty() &&
      (parts.sign != ">=" || !version_in(parts.value).empty()))
    return parts.name + parts.sign + parts.value;
  fail(ErrorCode::invalid_argument,
       "{} is no need. Write one as in avx2, clang>=19, arch=x86_64 or cuda 12.4 sm_80",
       quote(need));
}

Needs without_levels(const Needs& needs) {
  Needs plain;
  for (const std::string& need : needs) {
    const Needs parts = parts_of_level(need);
    std::ranges::copy(parts.empty() ? Needs{need} : without_levels(parts),
                      std::back_inserter(plain));
  }
  return plain;
}

std::string why_unmet(const Needs& needs, const Features& features) {
  std::vector<std::string> lacking;
  std::vector<std::string> clauses;
  for (const std::string& need : without_levels(needs)) {
    const Comparison parts = parse_comparison(need);
    const auto found = features.find(parts.name);
    if (is_cuda_need(need)) {
      clauses.push_back(CudaCode::parse(need).why_not_on(features));
    } else if (found != features.end()) {
      clauses.push_back(why_compares_badly(parts, found->second));
    } else if (lacking.size() < kMostNamed && std::ranges::count(lacking, need) == 0) {
      lacking.push_back(need);
    }
  }
  std::erase(clauses, "");
  if (!lacking.empty()) clauses.push_back("it lacks " + join(lacking, ", "));
  return printable(join(clauses, "; "));
}

}  // namespace fallow::image
