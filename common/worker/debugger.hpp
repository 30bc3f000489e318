#pragma once

#include <string>

namespace fallow::worker {

/// Says how to attach, and returns once a debugger has, or on SIGCONT.
void await_debugger();

/// A path to one of our descriptors. Unlike /proc/self, it means the same to a debugger or a
/// sanitizer's symbolizer.
std::string path_for_tools(int descriptor);

}  // namespace fallow::worker
