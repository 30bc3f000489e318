#include "common/worker/group/message_engine.hpp"

#include "common/base/spin_backoff.hpp"
#include "common/base/text.hpp"
#include "common/worker/group/signature.hpp"

namespace fallow::group {
namespace {

using wire::MessageHeader;
using wire::require;
using Kind = MessageHeader::Kind;

bool is_of_collective(int tag) { return tag <= collective_tag(0); }

/// A collective takes the next message of any collective, so that a mismatch shows.
bool takes(const Envelope& wanted, int source, int tag) {
  if (wanted.peer != source && wanted.peer != FALLOW_ANY) return false;
  if (is_of_collective(wanted.tag) || is_of_collective(tag))
    return is_of_collective(wanted.tag) && is_of_collective(tag);
  return wanted.tag == tag || wanted.tag == FALLOW_ANY;
}

void address(MessageHeader& header, Kind kind, const Envelope& envelope, std::size_t size) {
  header.kind = kind;
  header.tag = envelope.tag;
  header.signature = envelope.collective.signature;
  header.size = size;
  header.collective_bytes = envelope.collective.bytes;
}

wire::Claim claim_in(const MessageHeader& header) {
  wire::Claim claim;
  std::memcpy(static_cast<void*>(&claim), header.tiny.data(), sizeof claim);
  return claim;
}

void put_claim(MessageHeader& header, const wire::Claim& claim) {
  std::memcpy(header.tiny.data(), &claim, sizeof claim);
}

Envelope envelope_of(const MessageHeader& header, int source) {
  return {source, header.tag, {header.signature, header.collective_bytes}};
}

ByteView body_of(PeerChannel& peer_channel, const MessageHeader& frame,
                 const MessageHeader& header) {
  return {peer_channel.body_of(frame),
          std::min<std::size_t>(header.size, peer_channel.body_bytes())};
}

/// Longer than a wake-up, or two ranks could both sleep for every message.
constexpr Duration kLeastHotFor = 200us;
/// A peer channel that cannot wake us is looked at this often.
constexpr Duration kSleepWithoutEvents = 500us;
/// The peer channels that no request depends on are polled at one turn in this many.
constexpr unsigned kSweepEvery = 16;
constexpr Duration kStuckAfter = 250ms;
constexpr Duration kLongestSilence = 4s;

}  // namespace

MessageEngine::MessageEngine(Setting setting)
    : setting_(std::move(setting)), peers_(setting_.position.size) {}

MessageEngine::~MessageEngine() {
  for (Peer* peer : linked_) peer->peer_channel->fence();
}

MessageEngine::Peer& MessageEngine::peer_at(int rank) {
  auto& peer = peers_[static_cast<std::size_t>(rank)];
  if (!peer) [[unlikely]]
    peer = std::make_unique<Peer>(Peer{rank});
  return *peer;
}

void MessageEngine::add_peer_channel(int rank, std::unique_ptr<PeerChannel> peer_channel) {
  require(rank >= 0 && rank < size() && !peer_at(rank).peer_channel, "a link that has no place");
  has_network_ = has_network_ || !peer_channel->shares_memory();
  peer_at(rank).peer_channel = std::move(peer_channel);
  linked_.push_back(&peer_at(rank));
  ++moves_;
}

// Requests.

Request& MessageEngine::open(ByteSpan bytes, const Envelope& envelope, bool is_send) {
  if (free_ == nullptr) [[unlikely]] {
    free_ = &requests_.emplace_back();
    free_->index = static_cast<std::uint32_t>(requests_.size() - 1);
  }
  Request& request = *std::exchange(free_, free_->next);
  request.envelope = envelope;
  request.data = bytes.data();
  request.size = bytes.size();
  request.is_send = is_send;
  request.is_done = envelope.peer == FALLOW_NOBODY;
  request.is_in_use = true;
  request.moved = 0;
  request.next = nullptr;
  ++request.generation;
  ++in_use_;
  ++moves_;
  if (request.is_done) request.size = 0;
  if (envelope.peer >= 0) ++peer_at(envelope.peer).awaited;
  return request;
}

void MessageEngine::complete(Request& request) {
  request.is_done = true;
  request.region.reset();
  --peer_at(request.envelope.peer).awaited;
}

void MessageEngine::check_requests(ByteView bytes, bool is_read) const {
  std::size_t left = in_use_;
  for (auto request = requests_.begin(); left > 0 && !bytes.empty(); ++request) {
    if (!request->is_in_use) continue;
    --left;
    const bool races = is_read ? !request->is_send : request->is_send && !request->is_done;
    if (races && request->size > 0 && overlap(bytes, {request->data, request->size}))
      fail(ErrorCode::invalid_argument,
           "its memory overlaps that of a {} that has not been waited for. Wait for that first, "
           "use a copy, or use exchange",
           request->is_send ? "send" : "receive");
  }
}

void MessageEngine::release(Request& request) {
  request.is_in_use = false;
  request.next = std::exchange(free_, &request);
  --in_use_;
}

Request* MessageEngine::find(std::uint32_t index, std::uint32_t generation) {
  Request* request = index < requests_.size() ? &requests_[index] : nullptr;
  return request != nullptr && request->is_in_use && request->generation == generation ? request
                                                                                       : nullptr;
}

Request& MessageEngine::request_of(const Peer& peer, std::uint32_t index, bool is_send) {
  require(index < requests_.size(), "a frame about no request");
  Request& request = requests_[index];
  require(request.is_in_use && !request.is_done && request.is_send == is_send &&
              request.envelope.peer == peer.rank,
          "a frame about another request");
  return request;
}

// Sending.

void MessageEngine::send_and_wait(ByteView bytes, const Envelope& envelope) {
  if (envelope.peer >= 0) {
    const Peer& peer = peer_at(envelope.peer);
    PeerChannel* peer_channel = peer.peer_channel.get();
    if (peer_channel != nullptr && bytes.size() <= peer_channel->body_bytes() &&
        peer.pending_sends.empty()) {
      if (MessageHeader* header = peer_channel->compose()) {
        ++messages_owed_;
        send_whole(*peer_channel, *header, bytes, envelope);
        if (has_network_ && peer_channel->is_sending()) await_room(envelope);
        return;
      }
    }
  }
  Request& request = send(bytes, envelope);
  wait(request);
  release(request);
}

/// The rest of a frame would otherwise wait for this rank's next operation.
void MessageEngine::await_room(const Envelope& envelope) {
  Request& request = open({}, envelope, true);
  peer_at(envelope.peer).pending_sends.push_back({Kind::chunk, &request});
  wait(request);
  release(request);
}

Request& MessageEngine::send(ByteView bytes, const Envelope& envelope) {
  Request& request = open({const_cast<std::byte*>(bytes.data()), bytes.size()}, envelope, true);
  if (request.is_done) return request;
  ++messages_owed_;
  if (envelope.peer == rank()) {
    send_to_self(request);
    return request;
  }
  Peer& peer = peer_at(envelope.peer);
  if (!peer.peer_channel && !std::exchange(peer.is_requested, true))
    setting_.signaling->send(
        wire::LinkRequest{setting_.position.epoch, static_cast<std::uint32_t>(peer.rank)});
  queue_send(peer, {Kind::whole, &request});
  if (!request.is_done && request.moved > 0) send_pending(peer);
  return request;
}

void MessageEngine::send_to_self(Request& request) {
  MessageHeader header;
  address(header, Kind::whole, request.envelope, request.size);
  wire::copy_tiny(header.tiny.data(), request.data, request.size);
  on_message(peer_at(rank()), header, {request.data, request.size});
  complete(request);
}

void MessageEngine::queue_send(Peer& peer, PendingSend pending) {
  MessageHeader* header =
      peer.peer_channel && peer.pending_sends.empty() ? peer.peer_channel->compose() : nullptr;
  if (header == nullptr || !try_send(*peer.peer_channel, *header, pending))
    peer.pending_sends.push_back(pending);
}

bool MessageEngine::send_pending(Peer& peer) {
  bool any = false;
  for (; !peer.pending_sends.empty(); any = true) {
    MessageHeader* header = peer.peer_channel->compose();
    if (header == nullptr) break;
    if (try_send(*peer.peer_channel, *header, peer.pending_sends.front()))
      peer.pending_sends.pop_front();
  }
  const std::uint64_t moved = peer.peer_channel->bytes_moved();
  if (std::exchange(peer.bytes_moved, moved) == moved) return any;
  ++moves_;
  return true;
}

/// Sends one frame, and returns whether that was the pending send's last.
bool MessageEngine::try_send(PeerChannel& peer_channel, MessageHeader& header,
                             PendingSend& pending) {
  if (pending.request == nullptr) {
    header.kind = pending.kind;
    put_claim(header, pending.claim);
    post_frame(peer_channel, 0);
    return true;
  }
  Request& request = *pending.request;
  if (pending.kind == Kind::chunk && request.moved == request.size) {
    ++moves_;  // Its last frame has now gone.
  } else if (pending.kind == Kind::chunk) {
    const std::size_t size = std::min(request.size - request.moved, peer_channel.chunk_bytes());
    peer_channel.put_body(header, {request.data + request.moved, size});
    address(header, Kind::chunk, {}, size);
    put_claim(header, pending.claim);
    post_frame(peer_channel, size);
    request.moved += size;
    if (request.moved < request.size || peer_channel.is_sending()) return false;
  } else if (request.size <= peer_channel.body_bytes()) {
    send_whole(peer_channel, header, {request.data, request.size}, request.envelope);
    request.moved = request.size;
    pending.kind = Kind::chunk;  // With nothing left, that only waits for the frame to go.
    if (peer_channel.is_sending()) return false;
  } else if (request.size <= peer_channel.eager_bytes()) {
    if (!send_piece(peer_channel, header, pending)) return false;
  } else {
    auto offered = peer_channel.offer({request.data, request.size});
    address(header, Kind::notice, request.envelope, request.size);
    put_claim(header,
              {offered ? offered->where : wire::Reference(), offered ? 1U : 0U, request.index});
    if (offered) request.region = std::move(offered->region);
    post_frame(peer_channel, 0);
    return true;
  }
  complete(request);
  return true;
}

/// Of a message that takes several frames. Returns whether it was the last.
bool MessageEngine::send_piece(PeerChannel& peer_channel, MessageHeader& header,
                               PendingSend& pending) {
  Request& request = *pending.request;
  const std::size_t size = std::min(request.size - request.moved, peer_channel.body_bytes());
  peer_channel.put_body(header, {request.data + request.moved, size});
  address(header, pending.kind, request.envelope, request.moved == 0 ? request.size : size);
  post_frame(peer_channel, size);
  pending.kind = Kind::more;
  request.moved += size;
  return request.moved == request.size;
}

void MessageEngine::send_whole(PeerChannel& peer_channel, MessageHeader& header, ByteView bytes,
                               const Envelope& envelope) {
  // The header comes last: over shared memory the receiver is polling that very line.
  const bool is_tiny = bytes.size() <= wire::kTinyBytes;
  if (!is_tiny) peer_channel.put_body(header, bytes);
  address(header, Kind::whole, envelope, bytes.size());
  if (is_tiny) wire::copy_tiny(header.tiny.data(), bytes.data(), bytes.size());
  post_frame(peer_channel, is_tiny ? 0 : bytes.size());
}

void MessageEngine::post_frame(PeerChannel& peer_channel, std::size_t body_bytes) {
  peer_channel.send(body_bytes);
  ++frames_owed_;
  ++moves_;
}

// Receiving.

Request& MessageEngine::receive(ByteSpan room, const Envelope& envelope) {
  Request& request = open(room, envelope, false);
  if (request.is_done) return request;
  if (unclaimed_ > 0 && envelope.peer >= 0 && claim_arrival(peer_at(envelope.peer), request))
    return request;
  // Each in turn, so that a rank that keeps sending starves no other.
  for (std::size_t i = 0; unclaimed_ > 0 && envelope.peer == FALLOW_ANY && i < peers_.size(); ++i) {
    const auto& peer = peers_[next_source_++ % peers_.size()];
    if (peer && claim_arrival(*peer, request)) return request;
  }
  if (envelope.peer == FALLOW_ANY) ++wildcards_;
  *std::exchange(posted_end_, &request.next) = &request;
  return request;
}

bool MessageEngine::claim_arrival(Peer& peer, Request& request) {
  const auto found = std::ranges::find_if(peer.arrivals, [&](const Arrival& arrival) {
    return takes(request.envelope, peer.rank, arrival.header.tag);
  });
  if (found == peer.arrivals.end()) return false;
  deliver(peer, found->header, found->body, request);
  peer.arrivals.erase(found);
  --unclaimed_;
  return true;
}

std::optional<Envelope> MessageEngine::find_unclaimed() const {
  for (const auto& peer : peers_) {
    if (peer && !peer->arrivals.empty())
      return envelope_of(peer->arrivals.front().header, peer->rank);
  }
  return {};
}

/// Takes one frame, if one has come.
bool MessageEngine::hear_from(Peer& peer) {
  if (peer.receiving != nullptr) [[unlikely]]
    return receive_chunk(peer);
  const MessageHeader* frame = peer.peer_channel->poll();
  if (frame == nullptr) return false;
  const MessageHeader header = *frame;  // So that what is checked is what is used.
  switch (header.kind) {
    case Kind::whole:
      require(header.size <= peer.peer_channel->eager_bytes(), "too long a message");
      require(peer.filling == nullptr, "a message within another");
      on_message(peer, header, body_of(*peer.peer_channel, *frame, header));
      break;
    case Kind::more: on_more(peer, body_of(*peer.peer_channel, *frame, header)); break;
    case Kind::notice: on_message(peer, header, {}); break;
    case Kind::chunk: on_chunk(peer, *frame, header); break;
    case Kind::taken: complete(request_of(peer, claim_in(header).sender, true)); break;
    default:
      require(header.kind == Kind::send_it, "a frame of an unknown kind");
      peer.pending_sends.push_back(
          {Kind::chunk, &request_of(peer, claim_in(header).sender, true), claim_in(header)});
  }
  peer.peer_channel->consume();
  --frames_owed_;
  ++moves_;
  return true;
}

void MessageEngine::on_message(Peer& peer, const MessageHeader& header, ByteView body) {
  for (Request** place = &posted_; *place != nullptr; place = &(*place)->next) {
    Request& request = **place;
    if (!takes(request.envelope, peer.rank, header.tag)) continue;
    *place = request.next;
    if (request.next == nullptr) posted_end_ = place;
    if (request.envelope.peer == FALLOW_ANY) --wildcards_;
    return deliver(peer, header, body, request);
  }
  if (header.size <= wire::kTinyBytes) body = {};
  peer.arrivals.push_back({header, {body.begin(), body.end()}});
  ++unclaimed_;
}

void MessageEngine::on_more(Peer& peer, ByteView body) {
  if (peer.filling != nullptr) return fill(peer, *peer.filling, body);
  require(!peer.arrivals.empty(), "more of no message");
  Arrival& arrival = peer.arrivals.back();
  require(body.size() <= arrival.header.size - arrival.body.size(), "too long a message");
  arrival.body.insert(arrival.body.end(), body.begin(), body.end());
}

void MessageEngine::fill(Peer& peer, Request& request, ByteView body) {
  require(body.size() <= request.size - request.moved, "too long a message");
  std::memcpy(request.data + request.moved, body.data(), body.size());
  request.moved += body.size();
  if (request.moved < request.size) {
    peer.filling = &request;
    return;
  }
  if (peer.filling == &request) peer.filling = nullptr;
  complete(request);
}

void MessageEngine::check_fit(const Peer& peer, const MessageHeader& header,
                              const Request& request) const {
  const Envelope& ours = request.envelope;
  if (!is_of_collective(ours.tag)) {
    if (header.size <= request.size) return;
    fail(ErrorCode::group_mismatch,
         "rank {} sent {} with tag {}, and rank {} has room for {}. Give the receive more",
         peer.rank, counted(header.size, "byte"), header.tag, rank(), request.size);
  }
  const Envelope theirs = envelope_of(header, peer.rank);
  if (theirs.tag == ours.tag && theirs.collective == ours.collective && header.size == request.size)
    return;
  fail(ErrorCode::group_mismatch,
       "rank {} is at {}, and rank {} at {}{}. Every rank must make the same collectives, in the "
       "same order",
       rank(), describe(ours.collective), peer.rank, describe(theirs.collective),
       theirs.collective == ours.collective ? " that comes earlier or later" : "");
}

void MessageEngine::deliver(Peer& peer, const MessageHeader& header, ByteView body,
                            Request& request) {
  check_fit(peer, header, request);
  --messages_owed_;
  if (request.envelope.peer == FALLOW_ANY) ++peer.awaited;
  request.envelope.peer = peer.rank;
  request.envelope.tag = header.tag;
  request.size = header.size;
  if (header.kind == Kind::whole) {
    if (wire::copy_tiny(request.data, header.tiny.data(), header.size)) return complete(request);
    return fill(peer, request, body);
  }
  request.claim = claim_in(header);
  request.claim.receiver = request.index;
  peer.fetches.push_back(&request);
  if (peer.fetches.size() == 1) begin_fetches(peer);
}

void MessageEngine::on_chunk(Peer& peer, const MessageHeader& frame, const MessageHeader& header) {
  PeerChannel& peer_channel = *peer.peer_channel;
  Request& request = request_of(peer, claim_in(header).receiver, false);
  require(header.size <= std::min(peer_channel.chunk_bytes(), request.size - request.moved),
          "a chunk of the wrong size");
  if (header.size > peer_channel.body_bytes()) {
    require(
        header.size == request.size && peer_channel.begin_fetch({request.data, request.size}, {}),
        "a chunk of the wrong size");
    peer.receiving = &request;
    ++frames_owed_;  // It is on its way until the last byte has come.
    return;
  }
  std::memcpy(request.data + request.moved, peer_channel.body_of(frame), header.size);
  request.moved += header.size;
  if (request.moved == request.size) complete(request);
}

bool MessageEngine::receive_chunk(Peer& peer) {
  Request& request = *peer.receiving;
  const std::size_t moved = request.size - peer.peer_channel->fetch();
  if (std::exchange(request.moved, moved) == moved) return false;
  ++moves_;
  if (moved < request.size) return true;
  peer.receiving = nullptr;
  --frames_owed_;
  complete(request);
  return true;
}

/// Starts the first that can be fetched, and asks for those before it to be sent.
void MessageEngine::begin_fetches(Peer& peer) {
  for (; !peer.fetches.empty(); peer.fetches.pop_front()) {
    const Request& request = *peer.fetches.front();
    if (request.claim.is_reachable != 0 &&
        peer.peer_channel->begin_fetch({request.data, request.size}, request.claim.where))
      return;
    queue_send(peer, {Kind::send_it, nullptr, request.claim});
  }
}

bool MessageEngine::run_fetches(Peer& peer) {
  Request& request = *peer.fetches.front();
  const std::size_t moved = request.size - peer.peer_channel->fetch();
  if (std::exchange(request.moved, moved) == moved) return false;
  ++moves_;
  if (moved < request.size) return true;
  queue_send(peer, {Kind::taken, nullptr, request.claim});
  complete(request);
  peer.fetches.pop_front();
  begin_fetches(peer);
  return true;
}

// Polling, sleeping, and telling the client when the rank is stuck.

bool MessageEngine::turn(bool of_every_peer_channel) {
  bool any = false;
  for (std::size_t next = 0; next < linked_.size();) {
    Peer* peer = linked_[next++];
    if (peer->awaited == 0 && wildcards_ == 0 && !of_every_peer_channel &&
        peer->pending_sends.empty())
      continue;
    if (hear_from(*peer)) any = true;
    if (!peer->fetches.empty() && run_fetches(*peer)) any = true;
    if (!peer->pending_sends.empty() && send_pending(*peer)) any = true;
  }
  return any;
}

bool MessageEngine::test(Request& request) {
  ++moves_;
  while (!request.is_done && turn(true)) look();
  return request.is_done;
}

void MessageEngine::wait(Request& request) {
  // For a microsecond or so, without a look at the clock.
  for (int polls = has_network_ ? 2 : 64; !request.is_done; relax_cpu()) {
    if (turn(false) && request.is_done) return;
    if (--polls == 0) return wait_with_backoff(request);
  }
}

void MessageEngine::wait_with_backoff(Request& request) {
  SpinBackoff backoff(std::max(setting_.hot_for, kLeastHotFor));
  Time still_since;
  Duration tell_after{};
  for (unsigned turns = 1; !request.is_done; ++turns) {
    const std::uint64_t before = moves_;
    look();
    turn(turns % kSweepEvery == 0);
    if (moves_ != before) {
      backoff.renew();
      still_since = {};
      continue;
    }
    const bool is_hot = backoff.keep_polling();
    if (still_since == Time()) {
      still_since = backoff.last_look();
      tell_after = kStuckAfter;
    }
    if (const Duration still = backoff.last_look() - still_since; still >= tell_after) {
      say_stuck(request);
      tell_after = still + std::clamp(still / 4, kStuckAfter, kLongestSilence);
    }
    if (is_hot) continue;
    sleep(request, std::min(backoff.nap(), kStuckAfter));
    if (moves_ != before) {
      backoff.renew();
      still_since = {};
    }
  }
}

void MessageEngine::sleep(const Request& request, Duration most) {
  if (setting_.signaling == nullptr) say_stuck(request);
  PeerChannel* deaf = nullptr;
  fds_.clear();
  for (Peer* peer : linked_) {
    const int fd = peer->peer_channel->arm();
    if (fd >= 0) fds_.push_back({fd, POLLIN, 0});
    if (fd != PeerChannel::kCannotRing) continue;
    most = std::min(most, kSleepWithoutEvents);
    if (peer->rank == request.envelope.peer) deaf = peer->peer_channel.get();
  }
  const std::size_t armed = linked_.size();
  if (!turn(true) && linked_.size() == armed)
    deaf != nullptr ? deaf->sleep(most) : setting_.signaling->wait(fds_, most);
  for (Peer* peer : linked_) peer->peer_channel->disarm();
}

std::string MessageEngine::describe_wait(const Request& request) {
  const auto& [peer, tag, collective] = request.envelope;
  if (tag <= collective_tag(0)) return "is at " + describe(collective);
  const std::string with = tag == FALLOW_ANY ? "any tag" : fmt::format("tag {}", tag);
  if (request.is_send)
    return fmt::format("sends {} to rank {} with {}", counted(request.size, "byte"), peer, with);
  return fmt::format("receives from {} with {}",
                     peer == FALLOW_ANY ? "any rank" : fmt::format("rank {}", peer), with);
}

/// Only the client hears every rank, and can tell a deadlock from a rank that is slow.
void MessageEngine::say_stuck(const Request& request) {
  if (setting_.signaling == nullptr)
    fail(ErrorCode::group_mismatch,
         "the only rank {}, and nothing has been sent. For more ranks, make it a group call",
         describe_wait(request));
  // A pending send waits for a link or for a credit, and neither is among the frames that are owed.
  const bool is_busy = std::ranges::any_of(peers_, [](const auto& peer) {
    return peer && (!peer->fetches.empty() || !peer->pending_sends.empty());
  });
  setting_.signaling->send(
      wire::Stuck{setting_.position.epoch, moves_, frames_owed_, is_busy, describe_wait(request)});
}

/// The device may be waiting for a rank that computes, so this too is for the client to judge.
void MessageEngine::wait_for_device() {
  look();
  const Time now = Clock::now();
  const bool is_new = std::exchange(stalled_at_, moves_) != moves_;
  if (!is_new && now < tell_of_stall_) return;
  tell_of_stall_ = now + kLongestSilence;
  if (!is_new)
    setting_.signaling->send(
        wire::Stuck{setting_.position.epoch, moves_, frames_owed_, true, "waits for the network"});
}

void MessageEngine::flush() {
  for (std::size_t next = 0; next < linked_.size();) linked_[next++]->peer_channel->flush();
}

}  // namespace fallow::group
