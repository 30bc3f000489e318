#pragma once

#include <concepts>
#include <string>

#include "common/base/clock.hpp"
#include "common/transport/ring_layout.hpp"

namespace fallow::transport {

/// The link can carry nothing more.
class LinkBroken : public Error {
 public:
  explicit LinkBroken(const std::string& why) : Error(ErrorCode::node_lost, why) {}
};

/// One end of a channel: it delivers frames slot to slot, notifies, and can fence. One thread uses
/// it at a time, except for `interrupt`.
///
/// A slot carries one frame at a time, in either direction: a sender reuses it only once a later
/// frame shows that the peer has read the last one.
///
/// A new transport derives from RdmaLink or is added to AnyLink, and gets a row in registry.cpp.
template <class T>
concept Link = requires(T link, unsigned slot, std::size_t body_bytes, Duration timeout) {
  { T::kSharesMemory } -> std::convertible_to<bool>;
  // How many polls come before the first look at the clock: a few microseconds' worth at most.
  { T::kBlindPolls } -> std::convertible_to<int>;
  { link.layout() } -> std::same_as<const RingLayout&>;

  // Sending: fill in the head (all but its stamp) and perhaps the body, then send.
  { link.compose(slot) } -> std::same_as<wire::Head&>;
  { link.outbox(slot) } -> std::same_as<std::byte*>;
  link.send(slot, body_bytes);
  // Returns once what was sent needs nothing more from this end.
  link.flush();

  // Receiving: the head is good until the slot's next `compose`, the body until its next `send`.
  { link.poll(slot) } -> std::same_as<const wire::Head*>;
  { link.inbox(slot) } -> std::same_as<const std::byte*>;
  link.consume(slot);

  // Returns once a frame is in the slot, or earlier.
  link.sleep(slot, timeout);
  // A descriptor that the next frame makes readable, or -1. Poll once more before waiting on it.
  { link.arm() } -> std::same_as<int>;
  // Ends every wait, now and later. Any thread may call it.
  link.interrupt();
  // At the client: once this returns, the worker cannot touch the client's memory.
  link.fence();
};

/// Large payloads follow their frames, since neither end can reach the other's memory.
template <class T>
concept StreamLink = Link<T> && requires(T link) { link.connection(); };

}  // namespace fallow::transport
