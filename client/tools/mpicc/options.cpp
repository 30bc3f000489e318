#include "client/tools/mpicc/options.hpp"

#include <algorithm>
#include <utility>

#include "common/base/text.hpp"

namespace fallow::mpicc {
namespace {

// A star stands for any ending.
constexpr const char* kOfTheCompiler =
    "-march=* -mtune=* -mcpu=* -mavx* -msse* -mssse* -mfma* -mno-avx* -mprefer-vector* -mfpmath* "
    "-mcmodel* -m64 -fopenmp -fopenmp=* -fstack-protector* -fcf-protection* -fcommon -pthread "
    "-rdynamic -fPIC -fpic -fPIE -fpie -pie -no-pie -lmpi -shared";
constexpr const char* kOfTheLinker =
    "-soname=* -rpath=* -rpath-link=* --as-needed --no-as-needed --no-undefined --start-group "
    "--end-group --enable-new-dtags --disable-new-dtags -Bstatic -Bdynamic -Bsymbolic* "
    "--hash-style=*";
constexpr const char* kOfTheLinkerWithAValue = "-soname -rpath -rpath-link -R -z";

bool is_among(const std::string& word, const char* patterns) {
  return std::ranges::any_of(split(patterns, ' '), [&](std::string_view pattern) {
    return pattern.ends_with('*') ? word.starts_with(pattern.substr(0, pattern.size() - 1))
                                  : word == pattern;
  });
}

}  // namespace

std::vector<std::string> without_native_options(const std::vector<std::string>& arguments) {
  std::vector<std::string> kept;
  bool is_a_value = false;
  for (const std::string& argument : arguments) {
    if (!argument.starts_with("-Wl,")) {
      if (!is_among(argument, kOfTheCompiler)) kept.push_back(argument);
      continue;
    }
    for (const std::string& word : split(argument.substr(4), ',')) {
      if (word.starts_with("stack-size=")) kept.push_back("-Wl,-z," + word);
      if (std::exchange(is_a_value, is_among(word, kOfTheLinkerWithAValue))) continue;
      if (!is_a_value && !is_among(word, kOfTheLinker)) kept.push_back("-Wl," + word);
    }
  }
  return kept;
}

}  // namespace fallow::mpicc
