// The part of a Crew that stops workers, hears of their ends, and leaves.
#include "client/lease/crew.hpp"
#include "common/base/text.hpp"

namespace fallow::client {
namespace {

constexpr int kMostBarren = 3;
/// How long the executor has to confirm that a worker is dead.
constexpr Duration kDeathWithin = 5s;
/// After that, how long the worker may keep its replacement waiting.
constexpr Duration kSlowDeathWithin = 60s;
constexpr Duration kLongestPause = 60s;

}  // namespace

void Crew::stop(Member& member, StopRequest request) {
  // That a guest cannot reach a worker is no reason for the others to lose it. In a moment, since
  // this may be the news of its death.
  if (quarters_.spec.is_guest && !member.was_seated()) {
    member.dial = {};
    member.timer = quarters_.loop.after(500ms, [this, why = request.why] { give_up(why); });
    return;
  }
  if (member.request) {
    if (request.call == 0) member.next_complaint = std::move(request);
    return;
  }
  if (request.call != 0 && request.call == member.spared_call) {
    if (Clock::now() - member.spared_at < quarters_.rpc.heartbeat_timeout()) return;
    request = {{ErrorCode::node_lost, "a reply from its worker never arrived"}};
  }
  v1::HostRequest order;
  order.mutable_stop()->set_worker(index_of(member));
  order.mutable_stop()->set_number(request.call);
  order.mutable_stop()->set_allowance_ns(static_cast<std::uint64_t>(request.allowance.count()));
  stream_->send(std::move(order));
  member.dial = {};
  member.timer = quarters_.loop.after(kDeathWithin, [this, &member] { on_slow_death(member); });
  member.request = std::move(request);
}

/// A large process, or one that is stuck in the kernel, dies slowly. Its calls need not wait for
/// that, and its neighbours' must not suffer for it.
void Crew::on_slow_death(Member& member) {
  const Error why = member.request.value().why;
  if (!member.worker_slot) return give_up(why);
  retire(member, {why.code(), why.what()});
  member.request.reset();
  stop(member, {why});  // With no channel it is of no use, even if it was to be spared.
  member.timer = quarters_.loop.after(kSlowDeathWithin, [this] {
    give_up(make_error(ErrorCode::node_lost,
                       "a worker on {} will not die, and so cannot be replaced", node_));
  });
  handlers_.on_change();
}

/// The call has ended after all, and its reply is on the way.
void Crew::on_spared(Member& member) {
  if (!member.worker_slot || !member.request || member.request->call == 0) return;
  member.spared_call = member.request->call;
  member.spared_at = Clock::now();
  member.request.reset();
  member.timer = {};
  if (const auto next = std::exchange(member.next_complaint, std::nullopt)) stop(member, *next);
}

/// The call has been waiting behind another client's.
void Crew::on_deferred(const v1::HostEvent::Deferred& deferred) {
  Member& member = member_at(deferred.worker());
  if (!member.worker_slot || !member.request || member.request->call == 0) return;
  member.deferred_call = member.request->call;
  member.deferred_until =
      Clock::now() + Duration(std::min<std::uint64_t>(deferred.for_ns(), kForever.count()));
  member.request.reset();
  member.timer =
      quarters_.loop.at(member.deferred_until, [this] { enforce_timeouts(Clock::now()); });
  if (const auto next = std::exchange(member.next_complaint, std::nullopt)) stop(member, *next);
}

/// Throws if this death shows that the code cannot be started here.
void Crew::check_start(Member& member, const v1::HostEvent::Exited& exited,
                       const std::string& cause) const {
  using Exited = v1::HostEvent::Exited;
  const CodeFile& code = quarters_.spec.code;
  if (!member.was_seated() && exited.cause() == Exited::STOPPED && member.request)
    throw Error(member.request->why);
  if (!member.was_seated() &&
      (exited.cause() == Exited::CRASHED_LOADING || exited.cause() == Exited::OUT_OF_MEMORY)) {
    fail(
        exited.cause() == Exited::OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::init_failed,
        "cannot load {} on {}: {}, {}", quote(code.name), node_,
        code.is_program ? "as it started" : "in its constructors or FALLOW_INIT", cause);
  }
  const bool was_of_use = exited.calls_started() > 0 || exited.served_guests() ||
                          (member.was_seated() && Clock::now() - member.seated_at > 1s);
  member.barren = was_of_use ? 0 : member.barren + 1;
  if (was_of_use) member.pause = {};
  if (member.barren >= kMostBarren) {
    fail(ErrorCode::worker_crashed, "cannot start {} on {}: {} times in a row, {}",
         quote(code.name), node_, member.barren, cause);
  }
}

void Crew::on_exited(const v1::HostEvent::Exited& exited) {
  const LeaseSpec& spec = quarters_.spec;
  Member& member = member_at(exited.worker());
  CloseReason verdict = judge(member, exited);
  if (spec.runs_lambdas && exited.how().find("SIGSEGV") != std::string::npos)
    verdict.cause +=
        "\nA pointer that a lambda captures, `this` too, points at nothing on a worker";
  retire(member, verdict);
  if (spec.layout && member.was_seated()) fail(verdict.code, "on {}, {}", node_, verdict.cause);
  try {
    if (!spec.is_guest) check_start(member, exited, verdict.cause);
    restart(member);
  } catch (const Error& why) {
    if (!can_spare_a_worker()) throw;
    restart_later(member, why);
  }
  handlers_.on_change();
}

/// Whether one that does not start is no reason to give up the rest, with their calls.
bool Crew::can_spare_a_worker() const {
  return worker_count_ > 0 && quarters_.is_ready && !quarters_.spec.layout;
}

void Crew::restart(Member& member) {
  expect(member);
  if (quarters_.spec.is_guest) return ask_for_way(member);
  v1::HostRequest request;
  request.mutable_restart()->set_worker(index_of(member));
  request.mutable_restart()->set_transport(member.info.transport);
  stream_->send(std::move(request));
}

void Crew::restart_later(Member& member, const Error& why) {
  if (!std::exchange(has_told_of_failed_start_, true))
    quarters_.console.notice(fmt::format("{}\nThe other workers go on", why.what()));
  member = {.barren = member.barren,
            .pause = std::clamp<Duration>(2 * member.pause, 1s, kLongestPause)};
  member.timer = quarters_.loop.after(member.pause, [this, &member] { restart(member); });
}

void Crew::on_reclaimed(const v1::HostEvent::Reclaimed& reclaimed) {
  Member& member = member_at(reclaimed.worker());
  const std::string why = printable(reclaimed.reason());
  const std::string cause =
      quarters_.spec.layout ||
              reclaimed.last_unrepeatable() >= std::max<std::uint64_t>(reclaimed.calls_started(), 1)
          ? "it was reclaimed, as " + why
          : fmt::format(
                "its cores were reclaimed, as {}. If it is safe to run twice, make it repeatable",
                why);
  retire(member, {ErrorCode::reclaimed, cause, reclaimed.calls_started(), false,
                  reclaimed.last_unrepeatable()});
  member = {};  // Its place stays empty.
  ++reclaimed_;
  handlers_.on_reclaim(fmt::format("{} was reclaimed, as {}", node_, why));
}

void Crew::retire(Member& member, CloseReason verdict) {
  if (!member.worker_slot) return;
  // With no word from the node, any call may have.
  if (!verdict.calls_started && quarters_.registry.has_memory())
    verdict.last_unrepeatable = UINT64_MAX;
  verdict.is_excused =
      (verdict.code == ErrorCode::node_lost || verdict.code == ErrorCode::timed_out) &&
      quarters_.suspension.was_recent(Clock::now());
  if (verdict.is_excused) verdict.cause += ", while this process was suspended";
  // First, so that a group call that the retirement ends can tell why.
  quarters_.registry.leave(std::exchange(member.endpoint, {}), {verdict.code, verdict.cause});
  quarters_.dispatcher.remove_worker(*member.worker_slot, verdict);
  member.worker_slot.reset();
  --worker_count_;
}

/// The channels stay open until the workers are dead, so that none complains of losing its own,
/// and the last of their output arrives.
void Crew::release(const Error& why) {
  if (std::exchange(is_leaving_, true)) return;
  last_word_ = {why.code(), why.what()};
  upload_ = {};
  for (Member& member : members_) {
    member.dial = {};
    member.timer = {};
  }
  stream_->close({});
  departure_ = quarters_.loop.after(kDeathWithin, [this] { on_end({}); });
}

void Crew::give_up(const Error& why) {
  failure_ = why;
  release(why);
}

}  // namespace fallow::client
