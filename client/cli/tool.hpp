#pragma once

#include <string>
#include <tuple>

namespace fallow::cli {

/// What tool.so replies with: the status as waitpid gives it, standard output, and standard error.
using ToolResult = std::tuple<int, std::string, std::string>;

}  // namespace fallow::cli
