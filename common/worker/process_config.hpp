#pragma once

#include "common/wire/control.hpp"

namespace fallow::worker {

/// Ties the process's life to its parent's, and keeps its descendants below it.
void stay_with_parent();

/// Whether it is in an empty folder, since it could not enter the process config's.
bool is_without_directory();

/// Gives the process its cores, and what it would have had as a child of the caller. If the order
/// asks for a fresh start this does not return: the program begins again, at the next order.
/// In a sandbox, the variables that the process has are its image's, and stay.
void apply_process_config(const wire::ProcessConfig& config, bool is_in_a_sandbox);

}  // namespace fallow::worker
