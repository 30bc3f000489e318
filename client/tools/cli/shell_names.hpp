#pragma once

#include <functional>

#include "client/tools/cli/shell_words.hpp"

/// Follows a command into the shell scripts that it runs, without running them.
namespace fallow::cli::shell {

/// Every word that may name a file. A {} in one stands for the line of the batch.
struct Names {
  Words in_command{};
  Words in_scripts{};              ///< Also the programs that are found in a PATH.
  std::string computed_by{};       ///< A command that may make further names.
  bool runs_line = false;          ///< Whether the line is itself run as a command.
  bool runs_lines_script = false;  ///< Whether each line may lead to a script of its own.
};

/// Gives the path on this machine of what a command calls `path`.
using Locate = std::function<std::string(const std::string& path)>;

Names names_in(const Words& command, const Locate& locate);

bool is_script(const std::string& path);

}  // namespace fallow::cli::shell
