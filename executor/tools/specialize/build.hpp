#pragma once

#include "executor/cache/sandbox_paths.hpp"

namespace fallow::executor {

/// Runs the image's build script in a sandbox that has no network, and can write only to `output`
/// and a folder of its own. What it prints is passed on, and `on_progress` runs each time.
/// A Wasm image has no script: its module is compiled.
void run_build(const ImageCache& cache, const wire::Enter& order,
               const std::filesystem::path& output, const std::function<void()>& on_progress);

}  // namespace fallow::executor
