#pragma once

#include "benchmarks/bare/path.hpp"

/// Unary calls of plain bytes, without TLS, with each end polling its queue on the calling thread:
/// the least that gRPC can be asked for.
namespace fallow::bench {

std::unique_ptr<Doorway> grpc_doorway(const std::string& address, const Terms& terms);
std::unique_ptr<Approach> grpc_approach(const Terms& terms);
std::string grpc_version();

}  // namespace fallow::bench
