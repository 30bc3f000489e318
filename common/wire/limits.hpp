#pragma once

#include "common/base/units.hpp"

/// The limits that docs/limits.md states. Clients check them first, daemons again.
namespace fallow::limits {

inline constexpr Bytes kPayload = 64 * kGiB;
inline constexpr Bytes kCode = kGiB;
inline constexpr Bytes kImageMetadata = 8 * kMiB;
inline constexpr std::size_t kLayers = 256;
inline constexpr int kNeeds = 1024;
inline constexpr Bytes kInit = 16 * kMiB;
inline constexpr Bytes kEnvironment = kMiB;
inline constexpr Bytes kLeastMemory = 8 * kMiB;
inline constexpr int kFunctions = 65535;
inline constexpr int kWorkers = 65536;
inline constexpr int kRanks = 1024;
/// Of a memory lease.
inline constexpr int kParts = 1024;
/// Each is a process, which no core pays for.
inline constexpr unsigned kPartsPerNode = 4;
inline constexpr Bytes kLeastHeadroom = 64 * kMiB;
/// Page tables take 1 byte in 512, and the kernel's index of the pages and RDMA's as much again.
constexpr Bytes upkeep_of(Bytes stored) { return stored / 128; }
/// The clients that may join one shared lease.
inline constexpr std::size_t kGuests = 1024;
/// Guests times workers, on one node. Each pair costs the executor a mapping, of Linux's 65,530.
inline constexpr std::size_t kGuestChannels = 32768;
inline constexpr int kCoresPerNode = 16384;
inline constexpr Bytes kMemoryPerNode = kMiB * kGiB / 4;
/// Names of nodes and functions, and labels.
inline constexpr std::size_t kName = 255;
/// The list of `fallow map` or `fallow run`, and one line of it.
inline constexpr Bytes kList = 256 * kMiB;
inline constexpr Bytes kLine = 64 * kKiB;
inline constexpr Bytes kStateKey = 4 * kKiB;
inline constexpr Bytes kStateValue = 16 * kMiB;
/// What a call may read between two writes, and have replayed.
inline constexpr Bytes kStateReads = 32 * kMiB;
/// The input of a named function, and its reply.
inline constexpr Bytes kNamedPayload = kGiB;
/// One message between the parts, which the largest start order fits in.
inline constexpr Bytes kMessage = 40 * kMiB;

}  // namespace fallow::limits
