#pragma once

#include "common/base/fd.hpp"
#include "common/wire/control.hpp"

namespace fallow::executor {

/// Replaces this worker with the program that `code` holds, which then carries on as the worker.
[[noreturn]] void launch_program(wire::Load order, const Fd& code, const Fd& page,
                                 bool is_in_a_sandbox);

}  // namespace fallow::executor
