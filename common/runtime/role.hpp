#pragma once

#include "common/wire/control.hpp"

namespace fallow::runtime {

/// Ties the process's life to its parent's, and keeps its descendants below it.
void stay_with_parent();

/// Gives the process its cores, and what it would have had as a child of the caller. If the order
/// asks for a fresh start this does not return: the program begins again, at the next order.
void assume_role(const wire::Role& role);

}  // namespace fallow::runtime
