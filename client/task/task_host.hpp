#pragma once

#include "common/base/units.hpp"

namespace fallow::client {

/// In a worker, before its first task. Its objects may take half of that.
void set_worker_memory(Bytes memory);

}  // namespace fallow::client
