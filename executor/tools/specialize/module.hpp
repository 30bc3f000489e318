#pragma once

#include <filesystem>

#include "common/base/process.hpp"

namespace fallow::executor {

struct BuildEnvironment {
  /// Where the tools are to be found.
  Environment environment;
  std::filesystem::path work;  ///< An empty folder, which is left untidy.
  unsigned jobs = 1;
  /// Runs a few times each second.
  std::function<void()> on_progress = [] {};
};

/// Compiles a Wasm module, for this machine, into `library`. Nothing of its author's is run, and no
/// text of theirs reaches the compiler, so this needs no sandbox.
void compile_module(std::string_view module, const std::filesystem::path& library,
                    const BuildEnvironment& build);

/// Runs the commands, `jobs` at a time. If one fails, throws with `what` and the command's words.
void run_tools(const std::vector<std::vector<std::string>>& commands, const std::string& what,
               const BuildEnvironment& build);

}  // namespace fallow::executor
