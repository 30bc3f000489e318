// In a library of their own, so that no other experiment needs libjpeg or zlib on the node.
#include "benchmarks/functions/calls.hpp"
#include "benchmarks/workloads/workload.hpp"

namespace {

using namespace fallow::bench;

int serve(fallow_call* call, const Workload& workload) {
  const std::size_t size = workload.room_for(input_of(call));
  auto* room = static_cast<std::byte*>(fallow_reply(call, size));
  if (room == nullptr) return FALLOW_NO_ROOM;
  fallow_reply(call, workload.run(input_of(call), {room, size}));
  return 0;
}

}  // namespace

FALLOW_FUNCTION(thumbnail) { return serve(call, kThumbnail); }
FALLOW_FUNCTION(compression) { return serve(call, kCompression); }
FALLOW_FUNCTION(pagerank) { return serve(call, kPageRank); }
FALLOW_FUNCTION(bfs) { return serve(call, kSearch); }
FALLOW_FUNCTION(black_scholes) { return serve(call, kBlackScholes); }
