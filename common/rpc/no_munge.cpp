// In place of munge.cpp, in a build without MUNGE.
#include "common/base/fail.hpp"
#include "common/rpc/munge.hpp"

namespace fallow::rpc {

void require_munge() {
  fail(ErrorCode::bad_config,
       "this Fallow was built without MUNGE, which a site needs. Build it with -DFALLOW_MUNGE=ON");
}

std::string make_credential(const std::string& /*socket*/) {
  require_munge();
  return {};
}

MungeIdentity check_credential(const std::string& /*credential*/, const std::string& /*socket*/) {
  require_munge();
  return {};
}

}  // namespace fallow::rpc
