#pragma once

#include <filesystem>

namespace fallow::executor {

/// Copies the worker's program, with every library that it may load, so that one mount brings
/// them all into a sandbox.
void make_kit(const std::filesystem::path& folder, bool has_gpus);

}  // namespace fallow::executor
