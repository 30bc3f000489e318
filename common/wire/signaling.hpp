#pragma once

#include <string>
#include <variant>

#include "common/wire/codec.hpp"

/// What a client and its workers say to each other through the executor, which only passes it on.
/// It sets up the links between workers, and to leased memory, and frees objects.
namespace fallow::wire {

inline constexpr std::size_t kLongestSignal = 4096;
/// Leaves room for the rest of a signal.
inline constexpr std::size_t kLongestSignalText = 2048;

/// Names a group for as long as its members and their links last. Counts from 1.
using Epoch = std::uint32_t;
/// In place of an epoch: it is about leased memory.
inline constexpr Epoch kOfMemory = 0;
/// In place of an epoch: the end that dials reads the other's objects; or serves its own.
inline constexpr Epoch kReadsObjects = UINT32_MAX;
inline constexpr Epoch kServesObjects = UINT32_MAX - 1;

constexpr bool is_of_objects(Epoch epoch) { return epoch >= kServesObjects; }

/// One try at a link.
struct LinkAttempt {
  std::uint64_t link_id = 0;
  std::string transport{};
  Epoch epoch = kOfMemory;
  std::uint32_t other = 0;  ///< The rank, the part of the memory or the peer at the far end.

  void fields(auto& visit) { visit(link_id, transport, epoch, other); }
};

/// Where a match's other end is to dial.
struct Offer {
  std::uint64_t link_id = 0;
  std::string endpoint{};
  std::string secret{};  ///< Good for this link alone.

  void fields(auto& visit) { visit(link_id, endpoint, secret); }
};

/// Asks for a link to a rank, to a part of the memory, or to a peer that holds objects.
struct LinkRequest {
  Epoch epoch = kOfMemory;
  std::uint32_t other = 0;

  void fields(auto& visit) { visit(epoch, other); }
};

/// Answers an Await or a Dial.
struct LinkFailed {
  std::uint64_t link_id = 0;
  std::string problem;

  void fields(auto& visit) { visit(link_id, problem); }
};

/// A rank has waited for a while, and nothing has moved.
struct Stuck {
  Epoch epoch = 0;
  std::uint64_t moves = 0;   ///< Changes whenever the rank gets on.
  std::int64_t balance = 0;  ///< The frames that it has sent, less those that it has taken.
  bool is_busy = false;      ///< With a transfer, or a frame that cannot leave yet.
  std::string activity{};

  void fields(auto& visit) { visit(epoch, moves, balance, is_busy, activity); }
};

struct WantLayout {
  void fields(auto& /*visit*/) {}
};

/// Asks where to read an object that a call outside the graph needs. ObjectAt answers it.
struct WantObject {
  std::uint64_t task = 0;
  std::uint64_t object = 0;

  void fields(auto& visit) { visit(task, object); }
};

struct Pulled {
  bool has_succeeded = false;

  void fields(auto& visit) { visit(has_succeeded); }
};

using WorkerSignal =
    std::variant<LinkRequest, Offer, LinkFailed, Stuck, WantLayout, WantObject, Pulled>;

/// Has a worker listen, and answer with an Offer.
struct Await {
  LinkAttempt match;

  void fields(auto& visit) { visit(match); }
};

struct Dial {
  LinkAttempt match;
  Offer offer;

  void fields(auto& visit) { visit(match, offer); }
};

/// The other end of a match will not come, or has gone.
struct Forget {
  std::uint64_t link_id = 0;

  void fields(auto& visit) { visit(link_id); }
};

/// The group has failed, or the memory cannot be reached.
struct Abort {
  Epoch epoch = kOfMemory;
  ErrorCode code = ErrorCode::cancelled;
  std::string message;

  void fields(auto& visit) { visit(epoch, code, message); }
};

/// Of the attached memory. Its size is 0 if there is none.
struct Layout {
  std::uint64_t size = 0;
  std::uint64_t part_size = 0;

  void fields(auto& visit) { visit(size, part_size); }
};

/// A peer's objects cannot be read, now or later.
struct PeerLost {
  std::uint32_t peer = 0;
  ErrorCode code = ErrorCode::node_lost;
  std::string message;

  void fields(auto& visit) { visit(peer, code, message); }
};

/// Nothing needs these objects any more.
struct Free {
  static constexpr std::size_t kMost = 256;

  std::vector<std::uint64_t> objects;

  void fields(auto& visit) { visit(objects); }
};

struct ObjectAt {
  bool is_known = false;
  std::uint32_t holder = 0;
  bool must_pull = false;  ///< The worker is to keep a copy for its node, and answer with Pulled.

  void fields(auto& visit) { visit(is_known, holder, must_pull); }
};

using ClientSignal = std::variant<Await, Dial, Forget, Abort, Layout, PeerLost, Free, ObjectAt>;

}  // namespace fallow::wire
