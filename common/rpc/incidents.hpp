#pragma once

#include <map>

#include "common/base/text.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::rpc {

/// As metrics and the page have it: "worker_crashed". A later release's kinds are "other".
inline std::string name_of(v1::Incident::Kind kind) {
  return v1::Incident::Kind_IsValid(kind) ? lower(v1::Incident::Kind_Name(kind)) : "other";
}

/// A count of 0 for each kind up to `last`: Prometheus sees no increase in a series that is new.
inline std::map<std::string, double> no_incidents(v1::Incident::Kind last) {
  std::map<std::string, double> counts;
  for (int kind = 0; kind <= last; ++kind) counts[name_of(static_cast<v1::Incident::Kind>(kind))];
  return counts;
}

}  // namespace fallow::rpc
