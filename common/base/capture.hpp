#pragma once

#include "common/base/process.hpp"

namespace fallow {

/// Runs a command on `input`, and returns what it printed. If it fails or takes longer than
/// `limit`, throws with what it said. It is also given up once `cancel`, if any, is readable.
std::string output_of(Command command, Duration limit, std::string_view input = {},
                      int cancel = -1);

struct CapturedOutput {
  int status = 0;      ///< As waitpid gives it.
  std::string ending;  ///< The last lines that it printed.
};

/// Runs a command for as long as it takes. Whenever it prints, `on_output` runs, if there is one,
/// and with `echoes` that goes to standard error.
CapturedOutput run_aloud(Command command, const std::function<void()>& on_output,
                         bool echoes = true);

}  // namespace fallow
