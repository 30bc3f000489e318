#include "client/lease/worker_state.hpp"

#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::client {
namespace {

using Exited = v1::HostEvent::Exited;

/// How long a worker that has loaded the code may take over each transport.
constexpr Duration kConnectWithin = 60s;
/// After kDeathWithin, how long a worker may keep its replacement waiting.
constexpr Duration kSlowDeathWithin = 60s;
constexpr Duration kNewsOfDeathWithin = 500ms;
constexpr Duration kLongestRestartDelay = 60s;
/// By then a reply that was on its way as its worker was paused has been read.
constexpr Duration kFirstPauseCheck = 5ms;
constexpr Duration kPauseCheckEvery = 250ms;
constexpr Duration kNoticeableThrottle = 2s;
/// The tasks that need a paused worker's objects wait for it meanwhile.
constexpr Duration kLongestWaitForObjects = 60s;
constexpr int kMostFailedStarts = 3;

Duration patience_for_objects(const v1::HostEvent::Paused& news) {
  return std::min(from_nanoseconds(news.busy_ns()), kLongestWaitForObjects);
}

const char* slow_part_of_start(const LeaseSpec& spec) {
  if (spec.runs_lambdas) return "the program's start";
  if (spec.code.is_program) return "the initializer, or an import,";
  return spec.code.image ? "FALLOW_INIT, or a step of an image's build," : "FALLOW_INIT";
}

}  // namespace

WorkerState::WorkerState(const LeaseSpec& spec, TransportChoice& transports, WorkerId id,
                         WorkerInfo blank, Time now)
    : spec_(spec), transports_(transports), id_(id), info_(std::move(blank)) {
  begin_loading(now);
}

void WorkerState::enter(Phase phase, Time deadline) {
  phase_ = phase;
  deadline_ = deadline;
}

void WorkerState::on_deadline(bool can_spare, Time now, Actions& out) {
  if (process_.check_at <= now) {
    process_.check_at = now + kPauseCheckEvery;
    out.emplace_back(action::CheckPause{id_});
  }
  if (deadline_ > now) return;
  deadline_ = Time::max();
  switch (phase_) {
    case Phase::loading: {
      const Error why = make_error(
          ErrorCode::timed_out,
          "a worker on {} had not loaded {} after {}. If {} needs longer, raise start_timeout",
          info_.node, quote(spec_.code.name), format_duration(spec_.options.start_timeout),
          slow_part_of_start(spec_));
      if (!can_spare) throw Error(why);
      return stop({why}, now, out);
    }
    case Phase::connecting:
      return stop(
          {make_error(ErrorCode::no_transport, "a worker on {} did not connect over {} in {}",
                      info_.node, info_.transport, format_duration(kConnectWithin))},
          now, out);
    case Phase::connected: out.emplace_back(action::CheckTimeouts()); return;
    case Phase::stopping: return on_slow_death(now, out);
    case Phase::dying:
      fail(ErrorCode::node_lost, "a worker on {} will not die, and so cannot be replaced",
           info_.node);
    case Phase::unreachable: throw Error(process_.stop.value().why);
    case Phase::waiting: return restart(now, out);
    case Phase::reclaimed: return;
  }
}

// Starting.

void WorkerState::forget_process() {
  id_ = next_worker_id(id_);
  process_ = {};
  info_ = {.node = std::move(info_.node), .variant = std::move(info_.variant)};
}

void WorkerState::begin_loading(Time now) {
  transports_.choose(info_);
  enter(Phase::loading, now + spec_.options.start_timeout);
}

void WorkerState::restart(Time now, Actions& out) {
  begin_loading(now);
  if (spec_.is_guest) return request_listen(out);
  auto& restart = *send_to_node(grant_of(id_), out).mutable_restart();
  restart.set_worker(index_of(id_));
  restart.set_transport(info_.transport);
}

void WorkerState::request_listen(Actions& out) const {
  auto& listen = *send_to_node(grant_of(id_), out).mutable_listen();
  listen.set_worker(index_of(id_));
  listen.set_transport(info_.transport);
}

void WorkerState::on_preparing(Time now) {
  if (phase_ == Phase::loading) deadline_ = now + spec_.options.start_timeout;
}

void WorkerState::on_load_failed(const v1::HostEvent::LoadFailed& failure, bool can_spare, Time now,
                                 Actions& out) {
  auto code = static_cast<ErrorCode>(failure.code());
  if (code != ErrorCode::init_failed && code != ErrorCode::forbidden && code != ErrorCode::system &&
      code != ErrorCode::version_mismatch && code != ErrorCode::limit_exceeded) {
    code = ErrorCode::bad_code;
  }
  const Error why = make_error(code, "cannot load {} on {}: {}", quote(spec_.code.name), info_.node,
                               printable(failure.message(), "\n\t"));
  if (!can_spare) throw Error(why);
  stop({why}, now, out);
}

void WorkerState::on_listening(const v1::HostEvent::Listening& offer, Time now, Actions& out) {
  if ((phase_ != Phase::loading && phase_ != Phase::connecting) ||
      offer.transport() != info_.transport)
    return;
  if (offer.lacks_directory() && !spec_.is_guest && !spec_.sandbox.is_module) {
    out.emplace_back(action::Notice{
        fmt::format("the workers on {} do not have the directory {}, and start in an empty one "
                    "that they cannot write in. For files, use a shared file system; in a sandbox, "
                    "mount it",
                    info_.node, quote(spec_.inheritance.directory)),
        "directory"});
  }
  info_.pid = static_cast<int>(offer.pid());
  info_.address = printable(offer.address());
  info_.sandbox = printable(offer.sandbox());
  info_.cpus.assign(offer.cpus().begin(), offer.cpus().end());
  enter(Phase::connecting, now + kConnectWithin);
  if (!offer.problem().empty())
    return pass_over("on the node, " + printable(offer.problem()), now, out);
  out.emplace_back(action::Dial{id_, offer.transport(), offer.endpoint()});
}

void WorkerState::on_dialled(const std::optional<std::string>& problem, Time now, Actions& out) {
  if (phase_ != Phase::connecting) return;
  if (problem) return pass_over(*problem, now, out);
  transports_.on_connected(info_, out);
  process_.connected_at = now;
  enter(Phase::connected);
  out.emplace_back(action::AddChannel{id_, info_});
}

void WorkerState::pass_over(const std::string& why, Time now, Actions& out) {
  out.emplace_back(action::CancelDial{id_});
  info_.passed_over.push_back(info_.transport + ": " + why);
  // Its death may be why none is left, which only the executor can tell us.
  if (!transports_.choose(info_)) return stop({TransportChoice::none_left(info_)}, now, out);
  request_listen(out);
}

// Pauses.

void WorkerState::on_paused(const v1::HostEvent::Paused& paused, Time now, Actions& out) {
  if (!has_channel()) {
    // It was frozen as we were connecting, and so has had no call of ours.
    if (phase_ == Phase::connecting && !spec_.is_guest && !is_given_up_) give_up(out);
    return;
  }
  process_.pause = {paused, now};
  process_.asked_at.reset();
  process_.check_at = spec_.is_guest ? Time::max() : now + kFirstPauseCheck;
  out.emplace_back(action::PauseChannel{id_, printable(paused.reason())});
}

void WorkerState::on_throttled(Duration time, Actions& out) {
  if (!has_channel()) return;
  out.emplace_back(action::ThrottleChannel{id_, time});
  process_.throttled += time;
  if (process_.throttled < kNoticeableThrottle) return;
  out.emplace_back(action::Notice{
      fmt::format(
          "a worker on {} runs only part of the time, as its use of memory slows a Slurm job there",
          info_.node),
      "throttled"});
}

void WorkerState::forget_pause() {
  process_.pause.reset();
  process_.asked_at.reset();
  process_.check_at = Time::max();
}

void WorkerState::on_placed(const v1::HostEvent::Placed& placed, Actions& out) {
  if (process_.pause) forget_pause();
  info_.cpus.assign(placed.cpus().begin(), placed.cpus().end());
  if (has_channel()) out.emplace_back(action::PlaceChannel{id_, info_.cpus, !is_given_up_});
}

/// To wait for as long as starting again would lose costs at most twice the best choice. Nothing
/// means that it cannot start again.
std::optional<Duration> WorkerState::patience_for(const PausedWork& work) const {
  const v1::HostEvent::Paused& news = process_.pause.value().news;
  // The other ranks may have begun, even if this one has not.
  if (work.is_of_group) return {};
  if (work.kept.has_irreplaceable || (work.kept.has_recomputable && !work.kept.is_awaited))
    return {};
  const bool has_started = work.oldest_call != 0 && work.oldest_call <= news.calls_started();
  if (has_started || news.progress_ns() > 0) {
    // The one that runs may be a later call than our oldest, or a guest's.
    if (work.oldest_call != news.calls_started() || !work.may_repeat || spec_.options.shared ||
        news.last_unrepeatable() >= news.calls_started())
      return {};
  }
  return std::max(from_nanoseconds(news.progress_ns()),
                  work.kept.has_recomputable ? patience_for_objects(news) : 0s);
}

void WorkerState::on_pause_checked(const PausedWork& work, Time now, Actions& out) {
  if (is_given_up_) return;
  if (process_.asked_at) return answer_ask(work, now, out);
  if (!process_.pause) return;
  Pause& pause = *process_.pause;
  if (now - pause.since >= spec_.options.wait) {
    out.emplace_back(action::Notice{
        fmt::format("a worker on {} is paused, as {}. It goes on when cores come free", info_.node,
                    printable(pause.news.reason())),
        "paused"});
  }
  const std::optional<Duration> patience = patience_for(work);
  pause.wants_replacement = patience && now >= pause.since + *patience;
  if (patience && !pause.wants_replacement)
    process_.check_at = std::min(process_.check_at, pause.since + *patience);
  if (pause.wants_replacement && (work.is_any_idle || patience == 0s)) return give_up(out);
  const bool keeps_any = work.kept.has_irreplaceable || work.kept.has_recomputable;
  if ((work.oldest_call != 0 || (keeps_any && work.kept.is_awaited)) &&
      !std::exchange(pause.is_needed, true))
    say_needed(out);
  if (work.is_any_running && now >= pause.since + patience_for_objects(pause.news))
    out.emplace_back(action::DropAwaitedObjects{id_});
}

void WorkerState::give_up(Actions& out) {
  is_given_up_ = true;
  auto& request = *send_to_node(grant_of(id_), out).mutable_give_up();
  request.set_worker(index_of(id_));
  if (process_.pause) request.set_number(process_.pause->news.calls_started());
}

void WorkerState::say_needed(Actions& out) const {
  send_to_node(grant_of(id_), out).set_needed(index_of(id_));
}

void WorkerState::on_asked(Time now, Actions& out) {
  if (is_given_up_ || process_.pause) return;
  if (!has_channel()) return say_needed(out);
  process_.asked_at = now;
  process_.check_at = now + kFirstPauseCheck;
  out.emplace_back(action::ReserveChannel{id_, true});
}

void WorkerState::answer_ask(const PausedWork& work, Time now, Actions& out) {
  if (work.kept.has_irreplaceable || work.kept.has_recomputable) {
    out.emplace_back(action::ReserveChannel{id_, false});
    say_needed(out);
  } else if (work.oldest_call == 0) {
    give_up(out);
  } else {
    const Duration waited = now - process_.asked_at.value();
    process_.check_at = now + std::clamp(waited / 8, kFirstPauseCheck, kPauseCheckEvery);
    return;
  }
  forget_pause();
}

// Stopping.

void WorkerState::stop(StopRequest request, Time now, Actions& out) {
  switch (phase_) {
    case Phase::loading:
    case Phase::connecting:
      out.emplace_back(action::CancelDial{id_});
      if (!spec_.is_guest) break;
      // That a guest cannot reach a worker is no reason for the other clients to lose it.
      process_.stop = std::move(request);
      return enter(Phase::unreachable, now + kNewsOfDeathWithin);
    case Phase::connected:
      if (request.call == 0) break;
      if (request.call == process_.deferred_call && request.allowance > 0s &&
          now < process_.deferred_until)
        return;
      if (request.call != process_.spared_call) break;
      if (now - process_.spared_at < spec_.heartbeat_timeout) return;
      request = {{ErrorCode::node_lost, "a reply from its worker never arrived"}};
      break;
    case Phase::stopping:
      if (request.call == 0) process_.next_stop = std::move(request);
      return;
    default: return;
  }
  send_stop(std::move(request), out);
  enter(Phase::stopping, now + kDeathWithin);
}

void WorkerState::send_stop(StopRequest request, Actions& out) {
  auto& stop = *send_to_node(grant_of(id_), out).mutable_stop();
  stop.set_worker(index_of(id_));
  stop.set_number(request.call);
  stop.set_allowance_ns(static_cast<std::uint64_t>(request.allowance.count()));
  process_.stop = std::move(request);
}

std::uint64_t WorkerState::call_being_stopped() const {
  return has_channel() && process_.stop ? process_.stop->call : 0;
}

void WorkerState::on_spared(Time now, Actions& out) {
  if (call_being_stopped() == 0) return;
  process_.spared_call = call_being_stopped();
  process_.spared_at = now;
  resume(Time::max(), now, out);
}

void WorkerState::on_deferred(Duration left, Time now, Actions& out) {
  if (call_being_stopped() == 0) return;
  process_.deferred_call = call_being_stopped();
  process_.deferred_until = now + left;
  resume(now + left, now, out);
}

void WorkerState::resume(Time deadline, Time now, Actions& out) {
  process_.stop.reset();
  enter(Phase::connected, deadline);
  if (const auto next = std::exchange(process_.next_stop, std::nullopt)) stop(*next, now, out);
}

/// A large process, or one that is stuck in the kernel, dies slowly. Its calls need not wait for
/// that, and its neighbours' must not suffer for it.
void WorkerState::on_slow_death(Time now, Actions& out) {
  const Error why = process_.stop.value().why;
  if (!has_channel()) throw Error(why);
  disconnect({why.code(), why.what()}, out);
  forget_pause();
  send_stop({why}, out);  // With no channel it is of no use, even if it was to be spared.
  enter(Phase::dying, now + kSlowDeathWithin);
}

// Ending.

void WorkerState::disconnect(const CloseReason& reason, Actions& out) const {
  out.push_back(has_channel() ? Action(action::CloseChannel{id_, reason})
                              : Action(action::CancelDial{id_}));
}

CloseReason WorkerState::explain(const Exited& exited) const {
  const std::string how = "the worker " + printable(exited.how());
  CloseReason reason{.code = ErrorCode::worker_crashed,
                     .cause = how,
                     .calls_started = exited.calls_started(),
                     .last_unrepeatable = exited.last_unrepeatable(),
                     .batch_results = batch_results_in(exited)};
  if (exited.cause() == Exited::OUT_OF_MEMORY) reason.code = ErrorCode::out_of_memory;
  if (exited.cause() == Exited::OUT_OF_SCRATCH) reason.code = ErrorCode::limit_exceeded;
  if (exited.cause() == Exited::SPENT) reason.code = ErrorCode::reclaimed;
  if (exited.cause() == Exited::STALLED) {
    reason.code = ErrorCode::node_lost;
    reason.cause =
        fmt::format("its worker was stopped, or its {} channel carried nothing", info_.transport);
  }
  if (exited.cause() == Exited::STOPPED && process_.stop) {
    const Error& why = process_.stop->why;
    // A worker that somebody else kills breaks its channel, and our stop cannot be told from
    // theirs.
    const bool has_broken = why.code() == ErrorCode::node_lost;
    if (!has_broken) reason.code = why.code();
    reason.cause =
        has_broken ? fmt::format("its channel broke ({}), and {}", why.what(), how) : why.what();
  }
  if (!exited.last_output().empty())
    reason.cause += ". The worker's last output:\n" + printable(exited.last_output(), "\n\t");
  if (spec_.runs_lambdas && exited.has_fault_address() &&
      spec_.has_memory_at(exited.fault_address())) {
    reason.cause +=
        "\nThat address is the caller's. A pointer that a lambda captures, `this` too, or that an "
        "argument holds, points at nothing on a worker";
  }
  return reason;
}

/// Returns an error if this death shows that the code cannot be started here.
std::optional<Error> WorkerState::why_not_restart(const Exited& exited, const std::string& cause,
                                                  Time now) {
  if (spec_.is_guest) return {};
  const bool lacked_memory = exited.cause() == Exited::OUT_OF_MEMORY;
  if (!process_.connected_at && exited.cause() == Exited::STOPPED && process_.stop)
    return process_.stop->why;
  if (!process_.connected_at && (exited.cause() == Exited::CRASHED_LOADING || lacked_memory)) {
    return make_error(
        lacked_memory ? ErrorCode::out_of_memory : ErrorCode::init_failed,
        "cannot load {} on {}: {}, {}", quote(spec_.code.name), info_.node,
        spec_.code.is_program ? "as it started" : "in its constructors or FALLOW_INIT", cause);
  }
  const bool was_of_use = exited.calls_started() > 0 || exited.served_guests() ||
                          now - process_.connected_at.value_or(now) > 1s;
  failed_starts_ = was_of_use ? 0 : failed_starts_ + 1;
  if (was_of_use) restart_delay_ = {};
  if (failed_starts_ < kMostFailedStarts) return {};
  const std::string& wrapper = spec_.options.wrapper;
  return make_error(ErrorCode::worker_crashed, "cannot start {}{} on {}: {} times in a row, {}",
                    quote(spec_.code.name), wrapper.empty() ? "" : " under " + quote(wrapper),
                    info_.node, failed_starts_, cause);
}

void WorkerState::on_exited(const Exited& exited, bool can_spare, Time now, Actions& out) {
  if (phase_ == Phase::reclaimed) return;
  const CloseReason reason = explain(exited);
  disconnect(reason, out);
  enter(Phase::waiting);
  if (spec_.is_memory() && process_.connected_at)
    fail(reason.code, "on {}, {}", info_.node, reason.cause);
  const std::optional<Error> problem = why_not_restart(exited, reason.cause, now);
  forget_process();
  if (!problem) return restart(now, out);
  if (!can_spare) throw Error(*problem);
  out.emplace_back(action::Notice{fmt::format("{}\nThe other workers go on", problem->what()),
                                  "failed start on " + info_.node});
  restart_delay_ = std::clamp<Duration>(2 * restart_delay_, 1s, kLongestRestartDelay);
  deadline_ = now + restart_delay_;
}

void WorkerState::on_reclaimed(const v1::HostEvent::Reclaimed& reclaimed, Actions& out) {
  const std::string why = printable(reclaimed.reason());
  const bool could_not_repeat =
      spec_.is_memory() ||
      reclaimed.last_unrepeatable() >= std::max<std::uint64_t>(reclaimed.calls_started(), 1);
  const std::string cause =
      could_not_repeat
          ? "it was reclaimed, as " + why
          : fmt::format(
                "its cores were reclaimed, as {}. If it is safe to run twice, make it repeatable",
                why);
  disconnect({.code = ErrorCode::reclaimed,
              .cause = cause,
              .calls_started = reclaimed.calls_started(),
              .last_unrepeatable = reclaimed.last_unrepeatable(),
              .batch_results = batch_results_in(reclaimed)},
             out);
  forget_process();
  enter(Phase::reclaimed);
}

}  // namespace fallow::client
