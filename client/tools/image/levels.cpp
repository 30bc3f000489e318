#include "client/tools/image/levels.hpp"

#include <algorithm>
#include <array>

#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

constexpr std::string_view kLevelMark = "level:";

// Compilers keep to 256 bits on Intel's CPUs unless they are told otherwise, which may be slower.
constexpr auto kLevels = std::to_array<Level>(
    {{"knl", "x86_64", "avx512er", "", ""},
     {"avx512", "x86_64", "x86-64-v4", "-march=x86-64-v4", "-march=native"},
     {"avx512-wide", "x86_64", "x86-64-v4", "-march=x86-64-v4 -mprefer-vector-width=512",
      "-march=native -mprefer-vector-width=512"},
     {"avx2", "x86_64", "x86-64-v3", "-march=x86-64-v3", "-march=native -mno-avx512f"},
     {"fma4", "x86_64", "fma4", "", ""},
     {"avx", "x86_64", "x86-64-v2 avx", "-march=x86-64-v2 -mavx",
      "-march=native -mno-avx2 -mno-fma"},
     {"sse4", "x86_64", "x86-64-v2", "-march=x86-64-v2", "-march=native -mno-avx"},
     {"baseline", "x86_64", "sse2", "-march=x86-64", "-march=x86-64"},
     {"sve", "aarch64", "sve", "-march=armv8.2-a+sve", "-mcpu=native"},
     {"neon", "aarch64", "asimd", "", "-mcpu=native"},
     {"vsx", "ppc64le", "arch=ppc64le", "", "-mcpu=native"},
     {"none", "", "", "", ""}});

const Level* find_level(std::string_view name) {
  const auto* found = std::ranges::find(kLevels, name, &Level::name);
  return found == kLevels.end() ? nullptr : found;
}

}  // namespace

std::span<const Level> levels() { return kLevels; }

const Level* level_named(std::string_view word) {
  std::string plain = lower(word);
  std::erase_if(plain, [](char letter) { return letter == '_' || letter == '.' || letter == '-'; });
  for (const std::string_view maker : {"arm", "ibm"}) {
    if (plain.starts_with(maker)) plain.erase(0, maker.size());
  }
  constexpr auto kStems = std::to_array<std::pair<const char*, const char*>>(
      {{"avx512knl", "knl"}, {"avx512", "avx512"}, {"x8664v4", "avx512"},    {"avx256", "avx"},
       {"avx2", "avx2"},     {"x8664v3", "avx2"},  {"avx128fma", "fma4"},    {"fma4", "fma4"},
       {"avx", "avx"},       {"sse4", "sse4"},     {"ssse3", "sse4"},        {"sse3", "sse4"},
       {"x8664v2", "sse4"},  {"sse", "baseline"},  {"baseline", "baseline"}, {"sve", "sve"},
       {"neon", "neon"},     {"asimd", "neon"},    {"vsx", "vsx"},           {"altivec", "vsx"}});
  for (const auto& [stem, level] : kStems) {
    if (!plain.starts_with(stem)) continue;
    // AVX512_VNNI needs more than its level does.
    const std::string rest = plain.substr(std::string_view(stem).size());
    if (rest.find_first_not_of("0123456789") == std::string::npos || rest == "f" || rest == "asimd")
      return find_level(level);
  }
  return std::ranges::count(std::array{"none", "off", "scalar", "generic", "portable"}, plain) > 0
             ? find_level("none")
             : nullptr;
}

image::Option option_for(const Level& level, std::string name, std::vector<std::string> arguments) {
  image::Option option{std::move(name), split(level.needs, ' '), std::move(arguments)};
  std::erase(option.needs, "");
  option.arguments.push_back(std::string(kLevelMark) + level.name);
  return option;
}

const Level* level_of(const image::Option& option) {
  const auto mark = std::ranges::find_if(
      option.arguments, [](const std::string& word) { return word.starts_with(kLevelMark); });
  return mark == option.arguments.end() ? nullptr : find_level(mark->substr(kLevelMark.size()));
}

image::Point usual_simd_point() {
  image::Point point{"simd"};
  for (const char* name : {"avx512", "avx512-wide", "avx2", "sse4", "baseline", "neon"})
    point.options.push_back(option_for(*find_level(name), name));
  return point;
}

}  // namespace fallow::pack
