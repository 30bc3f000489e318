#pragma once

#include "common/wasm/wasi.hpp"

namespace fallow::executor {

/// Runs the module that the first argument names, to its end, and gives its exit status. Throws if
/// it cannot be started. If it traps, that ends this process and the MPI job that it is in.
int run_program(wasm::Wasi::Setting setting, Bytes most_memory);

}  // namespace fallow::executor
