#include "client/tools/image/script.hpp"

#include <fmt/core.h>

#include "client/tools/image/function_header.hpp"
#include "client/tools/image/sources.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/image/libraries.hpp"

namespace fallow::pack {
namespace {

constexpr const char* kOpening = R"(#!/bin/sh
set -eu
# A fused multiply-add rounds differently, so a result would depend on the node that ran the call.
export FLAGS=-ffp-contract=off LINK= VARIANT=
for argument; do
  shift
  value=${argument#*:}
  case $argument in
    flag:*) FLAGS="$FLAGS $value" ;;
    link:*) LINK="$LINK $value" ;;
    cmake:*) set -- "$@" "$value" ;;
    variant:*) VARIANT=$value ;;
    sm:*) export CUDAARCHS="$value" ;;
  esac
done
cd "$WORK"
)";

constexpr const char* kBeforeSources = R"(cp -R "$IMAGE/src" "$IMAGE/sdk" .
export CC="${CC:-cc}" CPATH="$PWD/sdk/include${CPATH:+:$CPATH}"
)";

constexpr const char* kWithCMake =
    R"sh(export CFLAGS="$FLAGS" CXXFLAGS="$FLAGS" PKG_CONFIG_PATH="$PWD/sdk/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
mkdir -p build/.cmake/api/v1/query
: >build/.cmake/api/v1/query/codemodel-v2
cmake -S "src/$folder" -B build -G 'Unix Makefiles' --no-warn-unused-cli -Wno-dev --log-level=NOTICE \
  -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-O3 -DCMAKE_CXX_FLAGS_RELEASE=-O3 \
  -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
  -DCMAKE_C_STANDARD_LIBRARIES="$LINK" -DCMAKE_CXX_STANDARD_LIBRARIES="$LINK" -Dfallow_DIR="$PWD/sdk/lib/cmake/fallow" "$@"
# With no target named, the project's programs may fail: they have no client library here.
built=yes
cmake --build build --parallel "$JOBS" ${target:+--target "$target"} -- -k || built=no
find "$PWD" -name '*.so*' -type f -newer build/CMakeCache.txt -exec grep -l fallow_function_ {} + >library || :
if [ "$(wc -l <library)" != 1 ]; then
  [ $built = no ] || echo "The build made $(wc -l <library) shared libraries with a FALLOW_FUNCTION, and must make one. Set target in fallow.toml."
  exit 1
fi
linked=$(find build -name link.txt -exec grep -lF -e "$(sed 's|.*/||' library) CMakeFiles/" {} + || :)
[ ! -f "$linked" ] || FLAGS=$(grep -E '^(C|CXX)_FLAGS' "${linked%/*}/flags.make" || :)
)sh";

constexpr const char* kClosing =
    R"sh(instruction_sets() { $CC "$@" -dM -E -x c /dev/null | grep -oE '__(AVX|SSS?E|FMA|BMI|AMX)[A-Z0-9_]*__' | sed 's/__//g'; }
own=
for flag in $FLAGS; do
  case $flag in -march=native | -march=x86-64 | -mno-* | -mprefer*) ;; -march=* | -m[abfs]*) own="$own $flag" ;; esac
done
: >instruction-sets
[ -z "$own" ] || instruction_sets $own >instruction-sets
if [ -s instruction-sets ] && [ -z "${FOR_OTHER_CPUS-}" ] && lacking=$(instruction_sets -march=native | grep -vxFf - instruction-sets); then
  echo "The project's own flags ($own ) need" $lacking "and this node lacks that. Take them out, or set needs in fallow.toml."
  exit 1
fi
library=$(cat library)
cp "$library" "$OUT/function.so"
ldd "$library" | while read -r name arrow path; do
  case " $not_carried " in *" $name "*) continue ;; esac
  path=${path%% (0x*}
  if [ "$arrow" = '=>' ] && [ -f "$path" ]; then cp -L "$path" "$OUT/${name##*/}"; fi
done
)sh";

/// The client's target is empty, so that a project that also has programs can be configured.
constexpr const char* kCMakePackage = R"(if(NOT TARGET fallow::function)
  add_library(fallow::function INTERFACE IMPORTED)
  add_library(fallow::client INTERFACE IMPORTED)
  get_filename_component(fallow_include "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
  set_target_properties(fallow::function PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${fallow_include}")
endif()
)";

std::string without_cmake(const Project& project) {
  std::vector<std::string> commands;
  for (const std::filesystem::path& source : project.sources) {
    commands.push_back(fmt::format("printf '%s\\n' {}; {} {} $FLAGS -c {} -o {}.o",
                                   shell_word(fmt::format("[{}/{}] {}", commands.size() + 1,
                                                          project.sources.size(), source.string())),
                                   is_c_source(source) ? "$CC" : "${CXX:-c++}", plain_flags(source),
                                   shell_word("src" / source), commands.size()));
  }
  return in_parallel(commands) +
         fmt::format(
             "{} -shared -pthread $FLAGS ./*.o -o function.so -Wl,--no-undefined $LINK -lm\necho "
             "\"$PWD/function.so\" >library\n",
             project.has_cxx() ? "${CXX:-c++}" : "$CC");
}

}  // namespace

std::string plain_flags(const std::filesystem::path& source) {
  return std::string("-O3 -fPIC -pthread -Isrc -Isrc/include") +
         (is_c_source(source) ? "" : " -std=gnu++2a");
}

std::string in_parallel(const std::vector<std::string>& commands) {
  std::string line = "printf '%s\\0'";
  for (const std::string& command : commands) line += " \\\n  " + shell_word(command);
  return line + " |\n  xargs -0 -n 1 -P \"$JOBS\" sh -ec\n";
}

std::string source_script(const Project& project) {
  std::vector<std::string> not_carried = image::members_of(image::Family::glibc);
  std::ranges::copy(image::members_of(image::Family::gpu_driver), std::back_inserter(not_carried));
  return fmt::format("{}folder={} target={} not_carried={}\n{}{}{}", kOpening,
                     shell_word(project.cmake_folder.value_or("")), shell_word(project.target),
                     shell_word(join(not_carried, " ")), kBeforeSources,
                     project.cmake_folder ? kWithCMake : without_cmake(project), kClosing);
}

Environment choice_of_compilers(const std::filesystem::path& c, const std::filesystem::path& cxx,
                                const std::string& cxx_option) {
  // $CC may hold options, so it is split at blanks. A folder that has one goes in PATH instead.
  const std::string folder = c.parent_path();
  const bool is_one_word = folder.find_first_of(" \t\n*?[") == std::string::npos;
  const auto name = [&](const std::filesystem::path& path) {
    return (is_one_word ? path : path.filename()).string();
  };
  Environment choice{"CC=" + name(c),
                     "CXX=" + name(cxx) + (cxx_option.empty() ? "" : " " + cxx_option)};
  if (!is_one_word)
    choice.push_back("PATH=" + folder + ":" +
                     environment_variable("PATH").value_or("/usr/bin:/bin"));
  return choice;
}

std::string ir_script() { return std::string(kOpening) + ". \"$IMAGE/variants/$VARIANT/build\"\n"; }

void write_sdk(const std::filesystem::path& folder) {
  write_file(folder / "include/fallow/function.h", kFunctionHeader.front().second);
  write_file(folder / "lib/cmake/fallow/fallowConfig.cmake", kCMakePackage);
  write_file(folder / "lib/cmake/fallow/fallowConfigVersion.cmake",
             "set(PACKAGE_VERSION " FALLOW_VERSION ")\nset(PACKAGE_VERSION_COMPATIBLE TRUE)\n");
  write_file(folder / "lib/pkgconfig/fallow.pc",
             "Name: fallow\nDescription: Fallow's functions\nVersion: " FALLOW_VERSION
             "\nCflags: -I${pcfiledir}/../../include\n");
}

}  // namespace fallow::pack
