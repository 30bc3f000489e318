#pragma once

#include "common/wire/page.hpp"
#include "common/worker/code.hpp"

namespace fallow::worker {

/// For code whose standard output goes to the client's: a call then ends only once the client has
/// written out all that it printed.
std::unique_ptr<Code> awaiting_output(std::unique_ptr<Code> code, Fd pipe, wire::WorkerPage& page);

}  // namespace fallow::worker
