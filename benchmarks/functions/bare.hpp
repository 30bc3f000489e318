#pragma once

#include "benchmarks/bare/path.hpp"

namespace fallow::bench {

/// The listener that the function `bare_accept` opens.
std::unique_ptr<PathListener>& waiting_listener();

}  // namespace fallow::bench
