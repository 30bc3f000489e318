// What fallow-bench runs on its worker. The baselines run here too, so they use the same core.
#include <fallow/function.h>

#include <cstring>

#include "benchmarks/bare/path.hpp"
#include "common/base/text.hpp"

namespace {

using namespace fallow;
using namespace fallow::bench;

std::unique_ptr<Doorway> doorway;
std::unique_ptr<Path> path;

std::string text_of(const fallow_call* call) {
  return {static_cast<const char*>(call->input), call->input_size};
}

int reply_with(fallow_call* call, const std::string& text) {
  void* room = fallow_reply(call, text.size());
  if (room == nullptr) return FALLOW_NO_ROOM;
  text.copy(static_cast<char*>(room), text.size());
  return 0;
}

}  // namespace

/// Copies 8 bytes.
FALLOW_FUNCTION(echo) {
  void* room = fallow_reply(call, 8);
  if (room == nullptr || call->input_size != 8)
    return fallow_fail(call, "it takes and gives 8 bytes");
  std::memcpy(room, call->input, 8);
  return 0;
}

/// Reads one byte of the input, and replies with as many as it got, of which it writes one.
FALLOW_FUNCTION(touch) {
  auto* room = static_cast<char*>(fallow_reply(call, call->input_size));
  if (room == nullptr || call->input_size == 0)
    return fallow_fail(call, "it needs a byte each way");
  *room = *static_cast<const char*>(call->input);
  return 0;
}

/// Takes "futex" or "spin". The path lies in the caller's output Buffer, which must outlive it.
FALLOW_FUNCTION(bare_share) {
  constexpr std::size_t kBytes = 4096;
  const ByteSpan memory(static_cast<std::byte*>(fallow_reply(call, kBytes)), kBytes);
  if (memory.data() == nullptr) return FALLOW_NO_ROOM;
  path = text_of(call) == "futex" ? futex_path(memory) : cache_line_path(memory);
  return 0;
}

/// Takes "TRANSPORT ADDRESS", and replies with an endpoint.
FALLOW_FUNCTION(bare_listen) {
  const auto words = split(text_of(call), ' ');
  doorway = words.at(0) == "verbs" ? verbs_doorway(words.at(1))
                                   : fabric_doorway(words.at(0), words.at(1));
  return reply_with(call, doorway->endpoint());
}

FALLOW_FUNCTION(bare_accept) {
  if (!doorway) return fallow_fail(call, "call bare_listen first");
  path = doorway->accept(text_of(call));
  return 0;
}

/// Takes the number of round trips, in decimal.
FALLOW_FUNCTION(bare_pong) {
  if (!path) return fallow_fail(call, "there is no path");
  path->pong(std::stoul(text_of(call)));
  return 0;
}

FALLOW_FUNCTION(requests_posted) {
  return reply_with(call, std::to_string(verbs_requests_posted()));
}
