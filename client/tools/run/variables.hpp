#pragma once

#include <string>
#include <vector>

#include "common/base/process.hpp"

/// The environment that lines of `fallow run` had. Nothing shows which variables a tool reads.
namespace fallow::cli {

/// Without those of the login session, and without credentials. Of the values, it keeps only
/// PATH's: the others become short digests.
Environment recordable_environment();
/// The names of those that have changed, come or gone.
std::vector<std::string> changed_variables(const Environment& one, const Environment& other);
/// Whether the system's libraries read it, so that it matters to any tool.
bool is_always_read(const std::string& name);
/// What code that uses a variable or module has: its name, a start such as SIM_, or an exported
/// function's name.
std::vector<std::string> spellings_of(const std::string& name);
/// This process's exported functions, and the values that a shell may expand.
std::string code_in_variables();

}  // namespace fallow::cli
