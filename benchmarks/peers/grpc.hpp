#pragma once

#include "benchmarks/bare/path.hpp"

/// Unary calls of plain bytes, without TLS, with each end polling its queue on the calling thread:
/// the least that gRPC can be asked for.
namespace fallow::bench {

std::unique_ptr<PathListener> grpc_listener(const std::string& address, const Terms& terms);
std::unique_ptr<PathDialer> grpc_dialer(const Terms& terms);
std::string grpc_version();

}  // namespace fallow::bench
