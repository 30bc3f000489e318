#pragma once

#include <rdma/rdma_cma.h>

#include "common/net/address.hpp"
#include "common/transport/registry.hpp"
#include "common/transport/verbs/domain.hpp"

/// Set-up: from an address to a connected reliable queue pair with registered slots at both ends.
namespace fallow::transport::verbs {

using EventChannel = Handle<rdma_event_channel, rdma_destroy_event_channel>;
using ConnectionId = Handle<rdma_cm_id, rdma_destroy_id>;

/// Queue depths follow from the credits.
struct Depths {
  explicit constexpr Depths(const RingLayout& layout)
      : signal_every(4 * layout.slots),
        repost_every(layout.slots / 2),
        send(signal_every + 2 * (layout.slots + 1) + 1),
        receive(signal_every + repost_every + layout.slots + 2) {}

  unsigned signal_every;
  unsigned repost_every;
  /// A run of unsignalled requests, two requests for every frame in flight, and one transfer.
  unsigned send;
  /// One for every frame in flight, and those that come while reposting waits for a signalled send.
  unsigned receive;
};

static_assert(Depths(kRingLayouts[kTightest]).repost_every >= 1);
static_assert(kRingLayouts[kTightest].total_bytes() + 4 * Depths(kRingLayouts[kTightest]).receive <=
              4096);

/// What a work request was: a failed completion has no valid opcode.
enum class Work : std::uint8_t { receive, frame, transfer };

constexpr std::uint64_t work_id(Work work, std::uint64_t number) {
  return number << 2 | static_cast<std::uint64_t>(work);
}

class Connection : NonMovable {
 public:
  /// Registers slots at the roomiest level, from `least` on, that locked memory allows, and posts
  /// every receive: one that is missing when the first frame comes costs a retry delay.
  Connection(ConnectionId id, std::shared_ptr<Domain> domain, Level least);
  ~Connection();

  /// Posts the next `count` receives. Each has four bytes, for a notification that is a send.
  void post_receives(unsigned count);
  /// Whether the peer has disconnected. Never blocks.
  bool take_disconnect() const;
  /// Returns once the device has stopped using the queue pair.
  void close() const noexcept;

  // Destroyed bottom to top, the only order that verbs accepts.
  Mapping memory;
  std::shared_ptr<Domain> domain;
  MemoryRegion region;
  EventChannel events;
  ConnectionId id;
  Handle<ibv_comp_channel, ibv_destroy_comp_channel> wakeups;
  Handle<ibv_cq, ibv_destroy_cq> completions;

  Level level;
  std::vector<std::uint32_t*> notes;  ///< Each receive's four bytes.
  unsigned inline_limit = 0;
  std::size_t largest_transfer = 0;
  std::uint8_t reads_in_flight = 1;
  bool notify_by_send = false;
  wire::Reference peer;  ///< The start of the peer's incoming side.

 private:
  void register_slots();
  void make_queues();

  std::vector<ibv_sge> receive_entries_;
  std::vector<ibv_recv_wr> receives_;
  std::size_t next_receive_ = 0;
};

/// The worker's side of connection set-up.
class Acceptor {
 public:
  explicit Acceptor(const ListenOptions& options);

  [[nodiscard]] std::string endpoint() const;
  /// Returns null once `give_up` is readable.
  std::unique_ptr<Connection> accept(int give_up);

 private:
  std::string secret_;
  DialContext* context_;
  Level level_;
  RdmaSettings settings_;
  EventChannel events_;
  ConnectionId id_;
};

std::unique_ptr<Connection> connect(const std::string& endpoint, DialContext& context,
                                    const Attempt& attempt);

}  // namespace fallow::transport::verbs
