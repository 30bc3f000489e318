#pragma once

namespace fallow::agent {

/// Returns once the state folder has an owner that lives, which may be the one that it had.
void start_agent();

}  // namespace fallow::agent
