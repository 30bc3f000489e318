// In a library of its own, so that no other experiment needs gRPC on the node.
#include "benchmarks/peers/grpc.hpp"

#include "benchmarks/functions/bare.hpp"
#include "benchmarks/functions/calls.hpp"

using namespace fallow::bench;

/// Takes Terms and then an address, and replies with an endpoint.
FALLOW_FUNCTION(grpc_listen) {
  const auto terms = value_in<Terms>(input_of(call));
  waiting_listener() = grpc_listener(text_of(call, sizeof terms), terms);
  return reply_with(call, bytes_of(waiting_listener()->endpoint()));
}
