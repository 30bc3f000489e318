#pragma once

#include <string>
#include <vector>

/// Runs a worker under a user's tool, such as valgrind. By then it is the user, and in its sandbox.
namespace fallow::executor {

/// Becomes `wrapper`, as the shell reads it, with `command` as its last words.
[[noreturn]] void run_under(const std::string& wrapper, const std::vector<std::string>& command);

/// Likewise with this process's own command.
[[noreturn]] void restart_under(const std::string& wrapper);
/// Whether this process comes from there. It tells only once.
bool take_was_restarted();

}  // namespace fallow::executor
