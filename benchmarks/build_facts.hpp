#pragma once

#include "benchmarks/measure/machine.hpp"

namespace fallow::bench {

/// The release, commit, compiler and flags of this program. build_facts.cmake writes its source.
Facts build_facts();

}  // namespace fallow::bench
