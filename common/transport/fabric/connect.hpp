#pragma once

#include "common/transport/fabric/providers.hpp"
#include "common/transport/registry.hpp"

namespace fallow::transport::fabric {

void prepare() noexcept;
std::unique_ptr<Listener> listen(const Provider& provider, const ListenOptions& options);
std::unique_ptr<RdmaLink> dial(const Provider& provider, const std::string& endpoint,
                               const DialContext& context, const Attempt& attempt);

}  // namespace fallow::transport::fabric
