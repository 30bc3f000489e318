#pragma once

#include <vector>

#include "common/resources/yield.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::rpc {

inline v1::Yieldable to_wire(const std::vector<node::Yieldable>& workers) {
  v1::Yieldable result;
  for (const node::Yieldable& each : workers) {
    v1::Yieldable::Worker& worker = *result.add_workers();
    worker.set_grant(each.grant);
    worker.set_worker(each.worker);
    worker.set_kind(static_cast<v1::Yieldable::Kind>(each.kind));
    worker.set_kept_memory(each.kept_memory);
  }
  return result;
}

inline std::vector<node::Yieldable> from_wire(const v1::Yieldable& message) {
  std::vector<node::Yieldable> workers;
  for (const v1::Yieldable::Worker& each : message.workers()) {
    if (!v1::Yieldable::Kind_IsValid(each.kind())) continue;
    workers.push_back({each.grant(), each.worker(), static_cast<node::Yieldable::Kind>(each.kind()),
                       each.kept_memory()});
  }
  return workers;
}

}  // namespace fallow::rpc
