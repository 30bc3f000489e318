// In place of the rest of this folder, in a build without verbs.
#include "common/transport/verbs/connect.hpp"

namespace fallow::transport::verbs {
namespace {

[[noreturn]] void refuse_verbs() {
  throw Unavailable("this Fallow was built with -DFALLOW_VERBS=OFF", "Build it with that on");
}

}  // namespace

std::unique_ptr<Listener> listen(const ListenOptions& /*options*/) { refuse_verbs(); }

std::unique_ptr<RdmaLink> dial(const std::string& /*endpoint*/, DialContext& /*context*/,
                               const Attempt& /*attempt*/) {
  refuse_verbs();
}

}  // namespace fallow::transport::verbs
