// In place of the rest of this folder, in a build without libfabric.
#include "common/transport/fabric/connect.hpp"

namespace fallow::transport::fabric {
namespace {

[[noreturn]] void refuse_fabric() {
  throw Unavailable("this Fallow was built with -DFALLOW_FABRIC=OFF", "Build it with that on");
}

}  // namespace

void prepare() noexcept {}

std::unique_ptr<Listener> listen(const Provider& /*provider*/, const ListenOptions& /*options*/) {
  refuse_fabric();
}

std::unique_ptr<RdmaLink> dial(const Provider& /*provider*/, const std::string& /*endpoint*/,
                               const DialContext& /*context*/, const Attempt& /*attempt*/) {
  refuse_fabric();
}

}  // namespace fallow::transport::fabric
