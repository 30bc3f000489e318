#pragma once

#include "common/base/fd.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::executor {

/// Has the cache filled if need be, and starts this program again in the sandbox. It runs as the
/// lease's user, within the worker's limits.
[[noreturn]] void enter_sandbox(const wire::Enter& order, Fd executor);

}  // namespace fallow::executor
