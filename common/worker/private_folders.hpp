#pragma once

#include "common/wire/control.hpp"

namespace fallow::worker {

/// Gives this process its lease's /tmp, /var/tmp, /dev/shm and IPC namespace, which the first
/// worker of the lease on the node makes. It runs as root.
///
/// What is at the top of the node's own folders still shows through, if it is the user's, or root's
/// and not open to all, or if the lease names it.
void enter_private_folders(const wire::PrivateFolders& folders, UserId user);

}  // namespace fallow::worker
