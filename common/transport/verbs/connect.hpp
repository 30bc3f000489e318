#pragma once

#include "common/transport/registry.hpp"

namespace fallow::transport::verbs {

std::unique_ptr<Listener> listen(const ListenOptions& options);
std::unique_ptr<RdmaLink> dial(const std::string& endpoint, DialContext& context,
                               const Attempt& attempt);

}  // namespace fallow::transport::verbs
