// In place of fabric.cpp, in a build without libfabric.
#include "benchmarks/bare/path.hpp"
#include "common/base/fail.hpp"

namespace fallow::bench {
namespace {

[[noreturn]] void lack_fabric() {
  fail(ErrorCode::no_transport, "this Fallow was built with -DFALLOW_FABRIC=OFF");
}

}  // namespace

std::unique_ptr<Doorway> fabric_doorway(const std::string&, const std::string&, const Terms&) {
  lack_fabric();
}

std::unique_ptr<Approach> fabric_approach(const std::string&, const std::string&, const Terms&) {
  lack_fabric();
}

}  // namespace fallow::bench
