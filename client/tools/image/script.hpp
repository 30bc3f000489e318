#pragma once

#include "client/tools/image/project.hpp"
#include "common/base/process.hpp"

/// /fallow/build, the shell script that finishes an image. docs/protocol.md says how it is run.
namespace fallow::pack {

/// Builds /fallow/src. It leaves the path of the library in $WORK/library.
std::string source_script(const Project& project);

/// What makes that script use these compilers, which are in one folder.
Environment choice_of_compilers(const std::filesystem::path& c, const std::filesystem::path& cxx,
                                const std::string& cxx_option = "");

/// Runs /fallow/variants/VARIANT/build.
std::string ir_script();
/// The line that runs `commands`, as many at once as the worker has cores.
std::string in_parallel(const std::vector<std::string>& commands);

/// How a file of a project without CMake is compiled, less its variant's flags.
std::string plain_flags(const std::filesystem::path& source);

/// Writes what `#include <fallow/function.h>`, find_package and pkg-config need.
void write_sdk(const std::filesystem::path& folder);

}  // namespace fallow::pack
