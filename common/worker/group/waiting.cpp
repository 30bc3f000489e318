// The part of a Courier that polls, sleeps, and tells the client when it is stuck.
#include "common/base/spin_backoff.hpp"
#include "common/base/text.hpp"
#include "common/worker/group/message_engine.hpp"
#include "common/worker/group/signature.hpp"

namespace fallow::group {
namespace {

/// Longer than a wake-up, or two ranks could both sleep for every message.
constexpr Duration kLeastHotFor = 200us;
/// A lane that cannot wake us is looked at this often.
constexpr Duration kNapOfDeafLane = 500us;
/// The lanes that no request depends on are polled at one turn in this many.
constexpr unsigned kSweepEvery = 16;
constexpr Duration kStuckAfter = 250ms;
constexpr Duration kLongestSilence = 4s;

}  // namespace

bool Courier::turn(bool of_every_lane) {
  bool any = false;
  for (std::size_t next = 0; next < linked_.size();) {
    Peer* peer = linked_[next++];
    if (peer->awaited == 0 && wildcards_ == 0 && !of_every_lane && peer->errands.empty()) continue;
    if (hear_from(*peer)) any = true;
    if (!peer->fetches.empty() && run_fetches(*peer)) any = true;
    if (!peer->errands.empty() && run_errands(*peer)) any = true;
  }
  return any;
}

bool Courier::test(Request& request) {
  ++moves_;
  while (!request.is_done && turn(true)) look();
  return request.is_done;
}

void Courier::wait(Request& request) {
  // For a microsecond or so, without a look at the clock.
  for (int polls = has_network_ ? 2 : 64; !request.is_done; relax_cpu()) {
    if (turn(false) && request.is_done) return;
    if (--polls == 0) return wait_patiently(request);
  }
}

void Courier::wait_patiently(Request& request) {
  Patience patience(std::max(setting_.hot_for, kLeastHotFor));
  Time still_since;
  Duration tell_after{};
  for (unsigned turns = 1; !request.is_done; ++turns) {
    const std::uint64_t before = moves_;
    look();
    turn(turns % kSweepEvery == 0);
    if (moves_ != before) {
      patience.renew();
      still_since = {};
      continue;
    }
    const bool is_hot = patience.keep_polling();
    if (still_since == Time()) {
      still_since = patience.last_look();
      tell_after = kStuckAfter;
    }
    if (const Duration still = patience.last_look() - still_since; still >= tell_after) {
      say_stuck(request);
      tell_after = still + std::clamp(still / 4, kStuckAfter, kLongestSilence);
    }
    if (is_hot) continue;
    sleep(request, std::min(patience.nap(), kStuckAfter));
    if (moves_ != before) {
      patience.renew();
      still_since = {};
    }
  }
}

void Courier::sleep(const Request& request, Duration most) {
  if (setting_.post == nullptr) say_stuck(request);
  Lane* deaf = nullptr;
  fds_.clear();
  for (Peer* peer : linked_) {
    const int fd = peer->lane->arm();
    if (fd >= 0) fds_.push_back({fd, POLLIN, 0});
    if (fd != Lane::kCannotRing) continue;
    most = std::min(most, kNapOfDeafLane);
    if (peer->rank == request.envelope.peer) deaf = peer->lane.get();
  }
  const std::size_t armed = linked_.size();
  if (!turn(true) && linked_.size() == armed)
    deaf != nullptr ? deaf->sleep(most) : setting_.post->wait(fds_, most);
  for (Peer* peer : linked_) peer->lane->disarm();
}

std::string Courier::describe_wait(const Request& request) {
  const auto& [peer, tag, seal] = request.envelope;
  if (tag <= collective_tag(0)) return "is at " + describe(seal);
  const std::string with = tag == FALLOW_ANY ? "any tag" : fmt::format("tag {}", tag);
  if (request.is_send)
    return fmt::format("sends {} to rank {} with {}", counted(request.size, "byte"), peer, with);
  return fmt::format("receives from {} with {}",
                     peer == FALLOW_ANY ? "any rank" : fmt::format("rank {}", peer), with);
}

/// Only the client hears every rank, and can tell a deadlock from a rank that is slow.
void Courier::say_stuck(const Request& request) {
  if (setting_.post == nullptr)
    fail(ErrorCode::group_mismatch,
         "the only rank {}, and nothing has been sent. For more ranks, make it a group call",
         describe_wait(request));
  // An errand waits for a link or for a credit, and neither is among the frames that are owed.
  const bool is_busy = std::ranges::any_of(peers_, [](const auto& peer) {
    return peer && (!peer->fetches.empty() || !peer->errands.empty());
  });
  setting_.post->send(
      wire::Stuck{setting_.standing.epoch, moves_, frames_owed_, is_busy, describe_wait(request)});
}

/// The device may be waiting for a rank that computes, so this too is for the client to judge.
void Courier::bear_with_lane() {
  look();
  const Time now = Clock::now();
  const bool is_new = std::exchange(stalled_at_, moves_) != moves_;
  if (!is_new && now < tell_of_stall_) return;
  tell_of_stall_ = now + kLongestSilence;
  if (!is_new)
    setting_.post->send(
        wire::Stuck{setting_.standing.epoch, moves_, frames_owed_, true, "waits for the network"});
}

void Courier::flush() {
  for (std::size_t next = 0; next < linked_.size();) linked_[next++]->lane->flush();
}

}  // namespace fallow::group
