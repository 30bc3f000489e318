#pragma once

#include <cstdint>

namespace fallow::client {

/// Names a worker among those of a graph, or its client.
using PeerId = std::uint32_t;
inline constexpr PeerId kClientPeer = 0;

/// Names the bytes that one run of a task has made. A later run's have another. It is never 0.
using ObjectId = std::uint64_t;

}  // namespace fallow::client
