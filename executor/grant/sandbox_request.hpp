#pragma once

#include "common/wire/sandbox.hpp"
#include "executor/config/settings.hpp"
#include "fallow/v1/executor.pb.h"

namespace fallow::executor {

/// How a grant's workers get into their sandbox, but for the cache's folder; nothing if they are
/// plain processes with a library. Throws if the node cannot or may not do as `start` says.
std::optional<wire::Enter> sandbox_request(const v1::HostRequest::Start& start,
                                           const Settings& settings, std::size_t cores);

}  // namespace fallow::executor
