#pragma once

#include <string>

#include "common/base/users.hpp"

/// MUNGE credentials. Both wait for the local munged, at `socket` or, if that is empty, its own.
namespace fallow::rpc {

/// Throws if this build has no MUNGE.
void require_munge();

/// Says who this process is, once.
std::string make_credential(const std::string& socket);

struct MungeIdentity {
  UserId uid = 0;
  std::uint32_t gid = 0;
};

/// Throws unless it is fresh, has not been used on this machine, and was made for Fallow.
MungeIdentity check_credential(const std::string& credential, const std::string& socket);

}  // namespace fallow::rpc
