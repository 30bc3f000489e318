#pragma once

#include <array>
#include <string_view>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::transport::fabric {

/// How libfabric's providers differ, beyond what fi_getinfo says of them.
struct Provider {
  std::string_view transport;  ///< Fallow's name for it.
  const char* name;            ///< libfabric's.
  bool has_ip_address;         ///< Otherwise the provider picks its own device.
  bool pins_memory;            ///< Registration counts against the locked-memory limit.
  bool is_tcp = false;
  bool prefers_poll = false;  ///< Left to choose, it waits through epoll, which slows each message.
};

/// Best first. `net` opens an endpoint far faster than `tcp` under ofi_rxm; later releases of
/// libfabric fold it into `tcp`.
inline constexpr std::array kProviders{
    Provider{"fabric:cxi", "cxi", false, true},
    Provider{"fabric:efa", "efa", false, true},
    Provider{"fabric:verbs", "verbs;ofi_rxm", true, true},
    Provider{"fabric:net", "net", true, false, true},
    Provider{"fabric:tcp", "tcp", true, false, true, true},
};

}  // namespace fallow::transport::fabric
