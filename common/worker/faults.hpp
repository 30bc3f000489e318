#pragma once

#include "common/base/mapping.hpp"
#include "common/wire/page.hpp"

/// Lets a dying worker say more of the cause than its signal does.
namespace fallow::worker {

/// Notes in the page if a crash follows a refusal of memory, which is how a limit shows itself
/// where there is no cgroup.
void watch_for_faults(wire::WorkerPage& page);

/// A fault in `guard` is then explained as an overrun of the function's output.
void set_output_guard(ByteView guard);

}  // namespace fallow::worker
