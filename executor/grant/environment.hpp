#pragma once

#include "common/base/process.hpp"

namespace fallow::executor {

/// What a spare starts with: only what the executor's own programs need in order to load.
Environment spare_environment(const Environment& executor);

/// The caller's environment, less what describes the caller's own job and devices, and with thread
/// counts that default to the worker's cores.
Environment worker_environment(const Environment& caller, const Environment& spare,
                               std::size_t cores);

/// A store holds no core, so nothing of the caller's may make it run code. It has only libfabric's
/// settings.
Environment store_environment(const Environment& caller, const Environment& spare);

/// Tells every GPU runtime that there is no device.
void hide_gpus(Environment& environment);

/// Whether the two differ in something that is read only when a program starts.
bool needs_fresh_start(const Environment& worker, const Environment& spare);

}  // namespace fallow::executor
