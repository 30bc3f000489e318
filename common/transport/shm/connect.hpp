#pragma once

#include "common/transport/registry.hpp"

namespace fallow::transport::shm {

std::unique_ptr<Listener> listen(const ListenOptions& options);
std::unique_ptr<ShmLink> dial(const std::string& endpoint, const DialContext& context,
                              const Attempt& attempt);

}  // namespace fallow::transport::shm
