// The far ends of the baselines. They run as functions of the same worker, so on the same core.
#include "benchmarks/functions/bare.hpp"

#include "benchmarks/functions/calls.hpp"
#include "common/base/text.hpp"

namespace {

using namespace fallow;
using namespace fallow::bench;

std::unique_ptr<Path> path;
Terms terms;

}  // namespace

std::unique_ptr<PathListener>& fallow::bench::waiting_listener() {
  static std::unique_ptr<PathListener> listener;
  return listener;
}

/// Takes the Terms of the next path.
FALLOW_FUNCTION(bare_agree) {
  path.reset();
  terms = value_in<Terms>(input_of(call));
  return 0;
}

/// The path lies in the caller's Buffers, which must outlive it: the input is the request's room,
/// and the reply, which is a page longer, holds the lines and then the reply's room.
FALLOW_FUNCTION(bare_share) {
  const std::size_t size = SharedMemory::kLinesBytes + call->input_size;
  const ByteSpan memory(static_cast<std::byte*>(fallow_reply(call, size)), size);
  if (memory.data() == nullptr) return FALLOW_NO_ROOM;
  path = shared_path({memory.first(SharedMemory::kLinesBytes),
                      {const_cast<std::byte*>(input_of(call).data()), call->input_size},
                      memory.subspan(SharedMemory::kLinesBytes)},
                     terms);
  return 0;
}

/// Takes "TRANSPORT ADDRESS", and replies with an endpoint.
FALLOW_FUNCTION(bare_listen) {
  const auto words = split(text_of(call), ' ');
  waiting_listener() = network_listener(words.at(0), words.at(1), terms);
  return reply_with(call, bytes_of(waiting_listener()->endpoint()));
}

FALLOW_FUNCTION(bare_accept) {
  if (!waiting_listener()) return fallow_fail(call, "call bare_listen first");
  path = waiting_listener()->accept(text_of(call));
  return 0;
}

/// Takes the caller's target, and replies with its own.
FALLOW_FUNCTION(bare_aim) {
  if (!path) return fallow_fail(call, "there is no path");
  path->aim(text_of(call));
  return reply_with(call, bytes_of(path->target()));
}

/// Takes the number of round trips.
FALLOW_FUNCTION(bare_pong) {
  if (!path) return fallow_fail(call, "there is no path");
  path->pong(value_in<std::size_t>(input_of(call)));
  return 0;
}
