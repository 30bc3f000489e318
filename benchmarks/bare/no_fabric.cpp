// In place of fabric.cpp, in a build without libfabric.
#include "benchmarks/bare/path.hpp"
#include "common/base/fail.hpp"

namespace fallow::bench {
namespace {

[[noreturn]] void lack_fabric() {
  fail(ErrorCode::no_transport, "this Fallow was built with -DFALLOW_FABRIC=OFF");
}

}  // namespace

std::unique_ptr<PathListener> fabric_listener(const std::string&, const std::string&,
                                              const Terms&) {
  lack_fabric();
}

std::unique_ptr<PathDialer> fabric_dialer(const std::string&, const std::string&, const Terms&) {
  lack_fabric();
}

}  // namespace fallow::bench
