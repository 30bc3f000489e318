#include "benchmarks/measure/ranks.hpp"

#include "benchmarks/functions/calls.hpp"

namespace {

using namespace fallow;
using namespace fallow::bench;

/// A failure fails the call, whatever is done with the results.
struct FallowRanks {
  fallow_call* call;
  int other;

  void send(ByteView bytes) const { fallow_send(call, bytes.data(), bytes.size(), other, 0); }
  void receive(ByteSpan bytes) const {
    fallow_recv(call, bytes.data(), bytes.size(), other, 0, nullptr);
  }
  void sum(const double* in, double* out, std::size_t count) const {
    fallow_allreduce(call, in, out, count, FALLOW_DOUBLE, FALLOW_SUM);
  }
};

}  // namespace

/// A group of two takes a Drill. Rank 0 replies with its samples.
FALLOW_FUNCTION(drill) {
  const int rank = fallow_rank(call);
  const Run run = run_drill(value_in<Drill>(input_of(call)), rank, FallowRanks{call, 1 - rank});
  return run.empty() ? 0 : reply_with(call, std::as_bytes(std::span(run)));
}
