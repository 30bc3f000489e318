#include <unistd.h>

#include "client/tools/cli/commands.hpp"
#include "common/base/fail.hpp"
#include "common/base/process.hpp"

namespace fallow::cli {

int become(const std::string& program, std::vector<std::string> arguments) {
  try {
    arguments.insert(arguments.begin(), sibling_program(program));
    execv(arguments.front().c_str(), c_array(arguments).data());
    fail_errno("run " + arguments.front());
  } catch (const Error& error) {
    notice(error.what());
    return exit_status(error);
  }
}

}  // namespace fallow::cli
