#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <cstdint>

namespace fallow::transport::fabric {

/// The oldest interface that has everything we use.
inline constexpr std::uint32_t kApiVersion = FI_VERSION(1, 9);

/// The few entry points of libfabric that are real symbols; the rest are inline. It is loaded on
/// first use, because loading takes a third of a second that other transports should not pay.
struct Library {
  decltype(&fi_getinfo) getinfo;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_fabric) fabric;
  decltype(&fi_strerror) strerror;
};

/// Throws if libfabric is not installed.
const Library& library();

}  // namespace fallow::transport::fabric
