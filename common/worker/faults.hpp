#pragma once

#include "common/base/mapping.hpp"
#include "common/wire/page.hpp"

/// Lets a dying worker say more of the cause than its signal does.
namespace fallow::worker {

/// On a crash, prints a backtrace, and notes in the page the signal, the address, and whether it
/// follows a refusal of memory, which is how a limit shows itself where there is no cgroup. The
/// handler that was there before, such as Python's or a sanitizer's, runs next.
void watch_for_faults(wire::WorkerPage& page);

/// A fault in `guard` is then explained as an overrun of the function's output.
void set_output_guard(ByteView guard);

}  // namespace fallow::worker
