// The part of a MessageEngine that polls, sleeps, and tells the client when it is stuck.
#include "common/base/spin_backoff.hpp"
#include "common/base/text.hpp"
#include "common/worker/group/message_engine.hpp"
#include "common/worker/group/signature.hpp"

namespace fallow::group {
namespace {

/// Longer than a wake-up, or two ranks could both sleep for every message.
constexpr Duration kLeastHotFor = 200us;
/// A peer channel that cannot wake us is looked at this often.
constexpr Duration kSleepWithoutEvents = 500us;
/// The peer channels that no request depends on are polled at one turn in this many.
constexpr unsigned kSweepEvery = 16;
constexpr Duration kStuckAfter = 250ms;
constexpr Duration kLongestSilence = 4s;

}  // namespace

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
    if (--polls == 0) return wait_patiently(request);
  }
}

void MessageEngine::wait_patiently(Request& request) {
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
  // An errand waits for a link or for a credit, and neither is among the frames that are owed.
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
