#pragma once

#include "common/transport/registry.hpp"

namespace fallow::transport::tcp {

std::unique_ptr<Listener> listen(const ListenOptions& options);
std::unique_ptr<TcpLink> dial(const std::string& endpoint, const DialContext& context,
                              const Attempt& attempt);

}  // namespace fallow::transport::tcp
