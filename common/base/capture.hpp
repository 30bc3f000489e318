#pragma once

#include "common/base/process.hpp"

namespace fallow {

/// Runs a command on `input`, and returns what it printed. If it fails or takes longer than
/// `limit`, throws with what it said. It is also given up once `cancel`, if any, is readable.
std::string output_of(Command command, Duration limit, std::string_view input = {},
                      int cancel = -1);

}  // namespace fallow
