#include "common/worker/group/message_engine.hpp"

#include "common/base/text.hpp"
#include "common/worker/group/signature.hpp"

namespace fallow::group {
namespace {

using wire::Letter;
using wire::require;
using Kind = Letter::Kind;

bool is_of_collective(int tag) { return tag <= collective_tag(0); }

/// A collective takes the next message of any collective, so that a mismatch shows.
bool takes(const Envelope& wanted, int source, int tag) {
  if (wanted.peer != source && wanted.peer != FALLOW_ANY) return false;
  if (is_of_collective(wanted.tag) || is_of_collective(tag))
    return is_of_collective(wanted.tag) && is_of_collective(tag);
  return wanted.tag == tag || wanted.tag == FALLOW_ANY;
}

void address(Letter& letter, Kind kind, const Envelope& envelope, std::size_t size) {
  letter.kind = kind;
  letter.tag = envelope.tag;
  letter.signature = envelope.seal.signature;
  letter.size = size;
  letter.sealed_bytes = envelope.seal.bytes;
}

wire::Claim claim_in(const Letter& letter) {
  wire::Claim claim;
  std::memcpy(static_cast<void*>(&claim), letter.tiny.data(), sizeof claim);
  return claim;
}

void put_claim(Letter& letter, const wire::Claim& claim) {
  std::memcpy(letter.tiny.data(), &claim, sizeof claim);
}

Envelope envelope_of(const Letter& letter, int source) {
  return {source, letter.tag, {letter.signature, letter.sealed_bytes}};
}

}  // namespace

Courier::Courier(Setting setting) : setting_(std::move(setting)), peers_(setting_.standing.size) {}

Courier::~Courier() {
  for (Peer* peer : linked_) peer->lane->fence();
}

Courier::Peer& Courier::peer_at(int rank) {
  auto& peer = peers_[static_cast<std::size_t>(rank)];
  if (!peer) [[unlikely]]
    peer = std::make_unique<Peer>(Peer{rank});
  return *peer;
}

void Courier::add_lane(int rank, std::unique_ptr<Lane> lane) {
  require(rank >= 0 && rank < size() && !peer_at(rank).lane, "a link that has no place");
  has_network_ = has_network_ || !lane->shares_memory();
  peer_at(rank).lane = std::move(lane);
  linked_.push_back(&peer_at(rank));
  ++moves_;
}

// Requests.

Request& Courier::open(ByteSpan bytes, const Envelope& envelope, bool is_send) {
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

void Courier::complete(Request& request) {
  request.is_done = true;
  request.region.reset();
  --peer_at(request.envelope.peer).awaited;
}

void Courier::check_requests(ByteView bytes, bool is_read) const {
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

void Courier::release(Request& request) {
  request.is_in_use = false;
  request.next = std::exchange(free_, &request);
  --in_use_;
}

Request* Courier::find(std::uint32_t index, std::uint32_t generation) {
  Request* request = index < requests_.size() ? &requests_[index] : nullptr;
  return request != nullptr && request->is_in_use && request->generation == generation ? request
                                                                                       : nullptr;
}

Request& Courier::request_of(const Peer& peer, std::uint32_t index, bool is_send) {
  require(index < requests_.size(), "a frame about no request");
  Request& request = requests_[index];
  require(request.is_in_use && !request.is_done && request.is_send == is_send &&
              request.envelope.peer == peer.rank,
          "a frame about another request");
  return request;
}

// Sending.

void Courier::send_and_wait(ByteView bytes, const Envelope& envelope) {
  if (envelope.peer >= 0) {
    const Peer& peer = peer_at(envelope.peer);
    Lane* lane = peer.lane.get();
    if (lane != nullptr && bytes.size() <= lane->body_bytes() && peer.errands.empty()) {
      if (Letter* letter = lane->compose()) {
        ++messages_owed_;
        return send_whole(*lane, *letter, bytes, envelope);
      }
    }
  }
  Request& request = send(bytes, envelope);
  wait(request);
  release(request);
}

Request& Courier::send(ByteView bytes, const Envelope& envelope) {
  Request& request = open({const_cast<std::byte*>(bytes.data()), bytes.size()}, envelope, true);
  if (request.is_done) return request;
  ++messages_owed_;
  if (envelope.peer == rank()) {
    send_to_self(request);
    return request;
  }
  Peer& peer = peer_at(envelope.peer);
  if (!peer.lane && !std::exchange(peer.is_wished_for, true))
    setting_.post->send(wire::Wish{setting_.standing.epoch, static_cast<std::uint32_t>(peer.rank)});
  add_errand(peer, {Kind::whole, &request});
  return request;
}

void Courier::send_to_self(Request& request) {
  Letter letter;
  address(letter, Kind::whole, request.envelope, request.size);
  wire::copy_tiny(letter.tiny.data(), request.data, request.size);
  on_message(peer_at(rank()), letter, request.data);
  complete(request);
}

void Courier::add_errand(Peer& peer, const Errand& errand) {
  Letter* letter = peer.lane && peer.errands.empty() ? peer.lane->compose() : nullptr;
  if (letter == nullptr || !run_errand(*peer.lane, *letter, errand)) peer.errands.push_back(errand);
}

bool Courier::run_errands(Peer& peer) {
  bool any = false;
  for (; !peer.errands.empty(); any = true) {
    Letter* letter = peer.lane->compose();
    if (letter == nullptr) break;
    if (run_errand(*peer.lane, *letter, peer.errands.front())) peer.errands.pop_front();
  }
  return any;
}

/// Sends one frame, and returns whether that was the errand's last.
bool Courier::run_errand(Lane& lane, Letter& letter, const Errand& errand) {
  if (errand.request == nullptr) {
    letter.kind = errand.kind;
    put_claim(letter, errand.claim);
    post_frame(lane, 0);
    return true;
  }
  Request& request = *errand.request;
  if (errand.kind == Kind::chunk) {
    const std::size_t size = std::min(request.size - request.moved, lane.body_bytes());
    std::memcpy(body_of(letter), request.data + request.moved, size);
    address(letter, Kind::chunk, {}, size);
    put_claim(letter, errand.claim);
    post_frame(lane, size);
    request.moved += size;
    if (request.moved < request.size) return false;
  } else if (request.size <= lane.body_bytes()) {
    send_whole(lane, letter, {request.data, request.size}, request.envelope);
  } else {
    auto offered = lane.offer({request.data, request.size});
    address(letter, Kind::notice, request.envelope, request.size);
    put_claim(letter,
              {offered ? offered->where : wire::Reference(), offered ? 1U : 0U, request.index});
    if (offered) request.region = std::move(offered->region);
    post_frame(lane, 0);
    return true;
  }
  complete(request);
  return true;
}

void Courier::send_whole(Lane& lane, Letter& letter, ByteView bytes, const Envelope& envelope) {
  // The letter comes last: over shared memory the receiver is polling that very line.
  const bool is_tiny = bytes.size() <= wire::kTinyBytes;
  if (!is_tiny) std::memcpy(body_of(letter), bytes.data(), bytes.size());
  address(letter, Kind::whole, envelope, bytes.size());
  if (is_tiny) wire::copy_tiny(letter.tiny.data(), bytes.data(), bytes.size());
  post_frame(lane, is_tiny ? 0 : bytes.size());
}

void Courier::post_frame(Lane& lane, std::size_t body_bytes) {
  lane.send(body_bytes);
  ++frames_owed_;
  ++moves_;
}

// Receiving.

Request& Courier::receive(ByteSpan room, const Envelope& envelope) {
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

bool Courier::claim_arrival(Peer& peer, Request& request) {
  const auto found = std::ranges::find_if(peer.arrivals, [&](const Arrival& arrival) {
    return takes(request.envelope, peer.rank, arrival.letter.tag);
  });
  if (found == peer.arrivals.end()) return false;
  deliver(peer, found->letter, found->body.data(), request);
  peer.arrivals.erase(found);
  --unclaimed_;
  return true;
}

std::optional<Envelope> Courier::find_unclaimed() const {
  for (const auto& peer : peers_) {
    if (peer && !peer->arrivals.empty())
      return envelope_of(peer->arrivals.front().letter, peer->rank);
  }
  return {};
}

/// Takes one frame, if one has come.
bool Courier::hear_from(Peer& peer) {
  const Letter* frame = peer.lane->poll();
  if (frame == nullptr) return false;
  const Letter letter = *frame;  // So that what is checked is what is used.
  switch (letter.kind) {
    case Kind::whole:
      require(letter.size <= peer.lane->body_bytes(), "too long a message");
      [[fallthrough]];
    case Kind::notice: on_message(peer, letter, body_of(*frame)); break;
    case Kind::chunk: on_chunk(peer, letter, body_of(*frame)); break;
    case Kind::taken: complete(request_of(peer, claim_in(letter).sender, true)); break;
    default:
      require(letter.kind == Kind::send_it, "a frame of an unknown kind");
      peer.errands.push_back(
          {Kind::chunk, &request_of(peer, claim_in(letter).sender, true), claim_in(letter)});
  }
  peer.lane->consume();
  --frames_owed_;
  ++moves_;
  return true;
}

void Courier::on_message(Peer& peer, const Letter& letter, const std::byte* body) {
  for (Request** place = &posted_; *place != nullptr; place = &(*place)->next) {
    Request& request = **place;
    if (!takes(request.envelope, peer.rank, letter.tag)) continue;
    *place = request.next;
    if (request.next == nullptr) posted_end_ = place;
    if (request.envelope.peer == FALLOW_ANY) --wildcards_;
    return deliver(peer, letter, body, request);
  }
  const bool has_body = letter.kind == Kind::whole && letter.size > wire::kTinyBytes;
  peer.arrivals.push_back({letter, {body, body + (has_body ? letter.size : 0)}});
  ++unclaimed_;
}

void Courier::check_fit(const Peer& peer, const Letter& letter, const Request& request) const {
  const Envelope& ours = request.envelope;
  if (!is_of_collective(ours.tag)) {
    if (letter.size <= request.size) return;
    fail(ErrorCode::group_mismatch,
         "rank {} sent {} with tag {}, and rank {} has room for {}. Give the receive more",
         peer.rank, counted(letter.size, "byte"), letter.tag, rank(), request.size);
  }
  const Envelope theirs = envelope_of(letter, peer.rank);
  if (theirs.tag == ours.tag && theirs.seal == ours.seal && letter.size == request.size) return;
  fail(ErrorCode::group_mismatch,
       "rank {} is at {}, and rank {} at {}{}. Every rank must make the same collectives, in the "
       "same order",
       rank(), describe(ours.seal), peer.rank, describe(theirs.seal),
       theirs.seal == ours.seal ? " that comes earlier or later" : "");
}

void Courier::deliver(Peer& peer, const Letter& letter, const std::byte* body, Request& request) {
  check_fit(peer, letter, request);
  --messages_owed_;
  if (request.envelope.peer == FALLOW_ANY) ++peer.awaited;
  request.envelope.peer = peer.rank;
  request.envelope.tag = letter.tag;
  request.size = letter.size;
  if (letter.kind == Kind::whole) {
    if (!wire::copy_tiny(request.data, letter.tiny.data(), letter.size))
      std::memcpy(request.data, body, letter.size);
    return complete(request);
  }
  request.claim = claim_in(letter);
  request.claim.receiver = request.index;
  peer.fetches.push_back(&request);
  if (peer.fetches.size() == 1) begin_fetches(peer);
}

void Courier::on_chunk(Peer& peer, const Letter& letter, const std::byte* body) {
  Request& request = request_of(peer, claim_in(letter).receiver, false);
  require(letter.size <= std::min(peer.lane->body_bytes(), request.size - request.moved),
          "a chunk of the wrong size");
  std::memcpy(request.data + request.moved, body, letter.size);
  request.moved += letter.size;
  if (request.moved == request.size) complete(request);
}

/// Starts the first that can be fetched, and asks for those before it to be sent.
void Courier::begin_fetches(Peer& peer) {
  for (; !peer.fetches.empty(); peer.fetches.pop_front()) {
    const Request& request = *peer.fetches.front();
    if (request.claim.is_reachable != 0 &&
        peer.lane->begin_fetch({request.data, request.size}, request.claim.where))
      return;
    add_errand(peer, {Kind::send_it, nullptr, request.claim});
  }
}

bool Courier::run_fetches(Peer& peer) {
  Request& request = *peer.fetches.front();
  const std::size_t moved = request.size - peer.lane->fetch();
  if (std::exchange(request.moved, moved) == moved) return false;
  ++moves_;
  if (moved < request.size) return true;
  add_errand(peer, {Kind::taken, nullptr, request.claim});
  complete(request);
  peer.fetches.pop_front();
  begin_fetches(peer);
  return true;
}

}  // namespace fallow::group
