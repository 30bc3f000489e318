#pragma once

#include "common/base/packet_socket.hpp"
#include "common/base/process.hpp"

namespace fallow::executor {

/// The launcher process's whole life: it starts, kills and reaps workers for the executor. When
/// the executor's socket closes, for whatever reason, it kills all that descend from it and exits.
[[noreturn]] void run_nursery(PacketSocket executor, const Command& worker);

}  // namespace fallow::executor
