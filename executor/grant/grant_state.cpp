#include "executor/grant/grant_state.hpp"

#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

using Cause = WorkerExit::Cause;

constexpr Bytes kMostUncounted = 32 * kMiB;
/// A process that waits for a file system or a device may not freeze, and a job is waiting.
constexpr Duration kFrozenWithin = 250ms;
/// Once a worker could not yield, others are tried for so long.
constexpr Duration kNeededFor = 10s;

v1::HostEvent::Exited::Cause to_wire(Cause cause) {
  using Exited = v1::HostEvent::Exited;
  switch (cause) {
    case Cause::stopped: return Exited::STOPPED;
    case Cause::stalled: return Exited::STALLED;
    case Cause::out_of_memory: return Exited::OUT_OF_MEMORY;
    case Cause::crashed_loading: return Exited::CRASHED_LOADING;
    case Cause::out_of_scratch: return Exited::OUT_OF_SCRATCH;
    case Cause::spent: return Exited::SPENT;
    default: return Exited::CRASHED;
  }
}

std::optional<v1::Incident::Kind> incident_of(Cause cause) {
  switch (cause) {
    case Cause::stopped: return {};  // A client stops its own workers, to cancel a call.
    case Cause::stalled: return v1::Incident::CHANNEL_STALLED;
    case Cause::out_of_memory: return v1::Incident::OUT_OF_MEMORY;
    case Cause::crashed_loading: return v1::Incident::LOAD_FAILED;
    default: return v1::Incident::WORKER_CRASHED;
  }
}

CallCounts counts_of(const CallsByClient& calls, ClientId client) {
  return calls.contains(client) ? calls.at(client) : CallCounts();
}

void set_counts(auto& message, const CallsByClient& calls, ClientId client) {
  const CallCounts counts = counts_of(calls, client);
  message.set_calls_started(counts.started);
  message.set_last_unrepeatable(counts.last_unrepeatable);
  if (counts.batch_results) message.mutable_batch()->set_results(*counts.batch_results);
}

v1::HostEvent reclaimed_event(unsigned worker, const std::string& why, bool is_for_share) {
  v1::HostEvent event;
  event.mutable_reclaimed()->set_worker(worker);
  event.mutable_reclaimed()->set_reason(why);
  event.mutable_reclaimed()->set_is_for_share(is_for_share);
  return event;
}

}  // namespace

void GrantState::check_worker(unsigned worker) const {
  if (worker >= workers_.size()) fail(ErrorCode::protocol, "the grant has no worker {}", worker);
}

// Starting workers.

Actions GrantState::on_code_ready(const std::string& transport) {
  Actions out;
  if (phase_ != Phase::fetching_code) return out;
  phase_ = Phase::running;
  for (unsigned worker = 0; worker < workers_.size(); ++worker)
    std::ranges::move(restart(worker, transport), std::back_inserter(out));
  return out;
}

Actions GrantState::restart(unsigned worker, const std::string& transport) {
  check_worker(worker);
  Worker& own = workers_[worker];
  if (own.phase == WorkerPhase::running || own.is_frozen() || phase_ == Phase::fetching_code)
    fail(ErrorCode::protocol, "worker {} cannot be started now", worker);
  Actions out;
  if (auto crash = std::exchange(own.unconfirmed_crash, std::nullopt)) out.emplace_back(*crash);
  // Otherwise the client is about to hear.
  if (own.phase != WorkerPhase::vacant || phase_ != Phase::running) return out;
  own.phase = WorkerPhase::running;
  own.is_yielding = own.was_idle_in_pause = false;
  own.running_since = own.needed_at = std::nullopt;
  out.emplace_back(action::StartWorker{worker, transport});
  return out;
}

void GrantState::on_listening(unsigned worker, Time now) {
  if (!workers_.at(worker).running_since) workers_[worker].running_since = now;
}

// Guests.

Actions GrantState::add_guest(ClientId guest) {
  guests_.insert(guest);
  v1::HostEvent admitted;
  admitted.mutable_admitted()->set_workers(grant_.workers);
  Actions out{action::Send{guest, admitted}};
  for (unsigned worker = 0; worker < workers_.size(); ++worker) {
    const Worker& own = workers_[worker];
    if (own.phase == WorkerPhase::stuck || own.phase == WorkerPhase::reclaimed)
      out.emplace_back(
          action::Send{guest, reclaimed_event(worker, own.why_reclaimed, own.is_for_share)});
  }
  return out;
}

Actions GrantState::request_listen(ClientId guest, unsigned worker, const std::string& transport,
                                   Time now) {
  check_worker(worker);
  workers_[worker].listen_queue.request(guest, transport);
  Actions out;
  advance_queue(worker, now, out);
  return out;
}

Actions GrantState::on_connected(unsigned worker, ClientId client, Time now) {
  workers_.at(worker).listen_queue.on_connected(client);
  Actions out;
  advance_queue(worker, now, out);
  return out;
}

Actions GrantState::on_guest_leaving(ClientId guest, Time now) {
  Actions out;
  for (unsigned worker = 0; worker < workers_.size(); ++worker) {
    workers_[worker].listen_queue.remove(guest);
    advance_queue(worker, now, out);
  }
  return out;
}

void GrantState::advance_queue(unsigned worker, Time now, Actions& out) {
  Worker& own = workers_[worker];
  if (phase_ != Phase::running || own.phase != WorkerPhase::running) return;
  if (const auto turn = own.listen_queue.advance(now))
    out.emplace_back(action::ListenForGuest{worker, turn->client, turn->transport});
}

// Workers' ends.

Actions GrantState::on_exit(unsigned worker, const WorkerExit& exit, Duration grace, Time now) {
  Actions out;
  Worker& own = workers_.at(worker);
  const bool was_stuck = own.phase == WorkerPhase::stuck;
  const bool is_reclaimed = exit.cause == Cause::reclaimed;
  // A prolog has killed it without waiting for us.
  if (is_reclaimed && own.phase == WorkerPhase::running)
    own.why_reclaimed = "a Slurm job needs the node";
  own.phase = own.phase == WorkerPhase::running && !is_reclaimed ? WorkerPhase::vacant
                                                                 : WorkerPhase::vacating;
  own.listen_queue.on_worker_gone();
  // A worker may also crash or time out during its grace.
  if (phase_ == Phase::running && !is_reclaimed && !was_stuck) report_exit(worker, exit, out);

  // No worker's limit counts this any more, and only the end of the lease here frees it.
  shared_memory_of_dead_ += exit.shared_memory;
  if (phase_ == Phase::running &&
      shared_memory_of_dead_ > (is_reclaimed ? kMostUncounted : grant_.memory_per_worker)) {
    for (unsigned other = 0; other < workers_.size(); ++other)
      reclaim(other, "the memory that its lease has in /dev/shm is needed", grace, now, out);
  }
  if (own.phase == WorkerPhase::vacating) vacate(worker, exit.calls, was_stuck, out);
  return out;
}

void GrantState::report_exit(unsigned worker, const WorkerExit& exit, Actions& out) {
  const action::Record record{fmt::format("worker {} {}", exit.pid, exit.how),
                              incident_of(exit.cause), "it " + exit.how};
  if (exit.may_be_fenced) {
    workers_[worker].unconfirmed_crash = record;
  } else if (exit.cause != Cause::spent) {
    out.emplace_back(record);
  }
  v1::HostEvent event;
  auto& exited = *event.mutable_exited();
  exited.set_worker(worker);
  exited.set_how(printable(exit.how));
  exited.set_cause(to_wire(exit.cause));
  exited.set_signal(exit.signal);
  if (exit.fault_address) exited.set_fault_address(*exit.fault_address);
  exited.set_last_output(exit.last_output);
  exited.set_served_guests(exit.has_served_guests);
  // A guest that has yet to get its turn has nothing to hear.
  for (const auto& [client, counts] : exit.calls) {
    set_counts(exited, exit.calls, client);
    if (client == kOwner || guests_.contains(client)) out.emplace_back(action::Send{client, event});
  }
}

// Pauses.

Actions GrantState::pause(unsigned worker, const std::string& why, Time now) {
  Worker& own = workers_.at(worker);
  own.why_reclaimed = why;
  own.is_for_share = own.is_yielding = false;
  return freeze(worker, now);
}

Actions GrantState::freeze(unsigned worker, Time now) {
  Worker& own = workers_[worker];
  own.phase = WorkerPhase::freezing;
  own.pause_ends = now + kFrozenWithin;
  own.needed_at.reset();
  return {action::FreezeWorker{worker}};
}

WorkerUse GrantState::use_of(unsigned worker, bool can_freeze, Duration idle_time, Time now) const {
  using enum WorkerUse::Way;
  const Worker& own = workers_.at(worker);
  if (phase_ != Phase::running || own.phase != WorkerPhase::running || !own.running_since ||
      own.needed_at > now - kNeededFor)
    return {};
  // A pause that has a limit could end in the loss of a call.
  WorkerUse::Way way = can_freeze && longest_pause_ >= kForever ? WorkerUse::Way::pause : ask;
  if (own.is_yielding) way = asked;
  const Duration run_time = now - *own.running_since;
  // One that has just been resumed has yet to get its call.
  return {way, run_time, idle_time >= kIdleAfter && run_time >= 4 * kIdleAfter,
          own.was_idle_in_pause};
}

Actions GrantState::yield(unsigned worker, bool can_freeze, const std::string& why,
                          bool is_for_share, Time now) {
  const WorkerUse::Way way = use_of(worker, can_freeze, {}, now).way;
  if (way == WorkerUse::Way::none) return {};
  Worker& own = workers_[worker];
  own.why_reclaimed = why;
  own.is_for_share = is_for_share;
  own.is_yielding = true;
  if (way == WorkerUse::Way::pause) return freeze(worker, now);
  v1::HostEvent event;
  event.set_asked(worker);
  return {action::Send{kOwner, std::move(event)}};
}

void GrantState::on_needed(unsigned worker, Time now) {
  check_worker(worker);
  Worker& own = workers_[worker];
  const bool was_asked = own.phase == WorkerPhase::running && std::exchange(own.is_yielding, false);
  if (was_asked || own.phase == WorkerPhase::paused) own.needed_at = now;
}

Actions GrantState::on_frozen(unsigned worker, const FrozenWorker& frozen, Time now) {
  Worker& own = workers_.at(worker);
  if (own.phase != WorkerPhase::freezing) return {};
  own.phase = WorkerPhase::paused;
  own.pause_ends = now + longest_pause_;
  own.is_yielding = false;
  own.was_idle_in_pause = frozen.progress == 0s;
  Actions out{action::Record{"paused a worker, as " + own.why_reclaimed}};
  send_to_all(
      [&](ClientId client) {
        const CallCounts counts = counts_of(frozen.calls, client);
        v1::HostEvent event;
        auto& paused = *event.mutable_paused();
        paused.set_worker(worker);
        paused.set_reason(own.why_reclaimed);
        paused.set_calls_started(counts.started);
        paused.set_last_unrepeatable(counts.last_unrepeatable);
        paused.set_progress_ns(static_cast<std::uint64_t>(frozen.progress.count()));
        paused.set_busy_ns(static_cast<std::uint64_t>(frozen.busy.count()));
        paused.set_is_for_share(own.is_for_share);
        return event;
      },
      out);
  // Last, since it may be resumed at once.
  out.emplace_back(action::HoldPaused{worker, {frozen.resident, own.is_for_share}});
  return out;
}

Actions GrantState::on_placed(unsigned worker, const std::vector<int>& cpus, Time now) {
  Worker& own = workers_.at(worker);
  const bool was_paused = std::exchange(own.phase, WorkerPhase::running) == WorkerPhase::paused;
  if (was_paused) {
    own.running_since = now;
    own.needed_at.reset();
  }
  Actions out{action::RunWorker{worker},
              action::Record{fmt::format("{} a worker to CPU {}", was_paused ? "resumed" : "moved",
                                         format_cpus(cpus))}};
  v1::HostEvent event;
  event.mutable_placed()->set_worker(worker);
  event.mutable_placed()->mutable_cpus()->Add(cpus.begin(), cpus.end());
  send_to_all([&](ClientId /*client*/) { return event; }, out);
  advance_queue(worker, now, out);
  return out;
}

Actions GrantState::give_up(unsigned worker, Duration grace, Time now) {
  check_worker(worker);
  const std::string why = workers_[worker].why_reclaimed;
  Actions out;
  reclaim(worker, why, workers_[worker].is_frozen() ? 0s : grace, now, out);
  return out;
}

std::vector<unsigned> GrantState::freezing() const {
  std::vector<unsigned> found;
  for (unsigned worker = 0; worker < workers_.size(); ++worker) {
    if (workers_[worker].phase == WorkerPhase::freezing) found.push_back(worker);
  }
  return found;
}

// Reclaim.

Actions GrantState::reclaim(unsigned worker, const std::string& why, Duration grace, Time now) {
  Actions out;
  if (workers_.at(worker).phase < WorkerPhase::reclaiming) workers_[worker].is_for_share = false;
  reclaim(worker, why, grace, now, out);
  return out;
}

void GrantState::reclaim(unsigned worker, const std::string& why, Duration grace, Time now,
                         Actions& out) {
  Worker& own = workers_.at(worker);
  if (own.phase > WorkerPhase::reclaiming || own.grace_ends <= now + grace) return;
  if (own.phase != WorkerPhase::reclaiming) own.why_reclaimed = why;
  own.grace_ends = now + grace;
  if (grant_.is_memory() && phase_ < Phase::ending) {
    v1::HostEvent event;
    event.mutable_notice()->set_reason(own.why_reclaimed);
    event.mutable_notice()->set_in_ns(static_cast<std::uint64_t>(grace.count()));
    out.emplace_back(action::Send{kOwner, std::move(event)});
  }
  // The cores are freed at the next tick, since our caller may be going through the allocator.
  own.phase = own.has_process() ? WorkerPhase::reclaiming : WorkerPhase::vacating;
  if (own.has_process()) out.emplace_back(action::ReclaimWorker{worker, grace});
}

/// It can never run its own code again, so its calls need not wait for it.
Actions GrantState::on_stuck(unsigned worker, int pid, const CallsByClient& calls) {
  if (workers_.at(worker).phase != WorkerPhase::reclaiming) return {};
  workers_[worker].phase = WorkerPhase::stuck;
  const std::string what = fmt::format(
      "worker {} was killed, and will not die. It may be waiting for a file system or a device",
      pid);
  Actions out{action::Record{what, v1::Incident::WORKER_STUCK, what}};
  report_reclaim(worker, calls, out);
  return out;
}

void GrantState::send_to_all(const std::function<v1::HostEvent(ClientId)>& event_for,
                             Actions& out) const {
  if (phase_ >= Phase::ending) return;
  for (const ClientId guest : guests_) out.emplace_back(action::Send{guest, event_for(guest)});
  out.emplace_back(action::Send{kOwner, event_for(kOwner)});
}

void GrantState::report_reclaim(unsigned worker, const CallsByClient& calls, Actions& out) const {
  send_to_all(
      [&](ClientId client) {
        const Worker& own = workers_[worker];
        v1::HostEvent event = reclaimed_event(worker, own.why_reclaimed, own.is_for_share);
        set_counts(*event.mutable_reclaimed(), calls, client);
        return event;
      },
      out);
}

void GrantState::vacate(unsigned worker, const CallsByClient& calls, bool was_reported,
                        Actions& out) {
  const std::string& why = workers_[worker].why_reclaimed;
  workers_[worker].phase = WorkerPhase::reclaimed;
  out.emplace_back(action::Record{"reclaimed a worker, as " + why, v1::Incident::RECLAIMED, why});
  // The manager hears first, so the client's new request is not counted beside the old worker.
  out.emplace_back(action::FreeCores{worker});
  if (!was_reported) report_reclaim(worker, calls, out);
  if (std::ranges::count(workers_, WorkerPhase::reclaimed, &Worker::phase) == std::ssize(workers_))
    end(Error(ErrorCode::reclaimed, "it was reclaimed, as " + why), out);
}

std::vector<unsigned> GrantState::leaving() const {
  std::vector<unsigned> found;
  for (unsigned worker = 0; worker < workers_.size(); ++worker) {
    if (workers_[worker].phase >= WorkerPhase::reclaiming && !grant_.reclaimed.contains(worker))
      found.push_back(worker);
  }
  return found;
}

// The grant's end.

Actions GrantState::end(const std::optional<Error>& why) {
  Actions out;
  end(why, out);
  return out;
}

void GrantState::end(const std::optional<Error>& why, Actions& out) {
  if (phase_ >= Phase::ending) return;
  phase_ = Phase::ending;
  why_ended_ = why;
  out.emplace_back(action::Record{why ? why->what() : "its client has released it, or gone"});
  for (unsigned worker = 0; worker < workers_.size(); ++worker) {
    if (workers_[worker].has_process()) out.emplace_back(action::StopWorker{worker});
  }
}

bool GrantState::is_empty() const { return std::ranges::none_of(workers_, &Worker::has_process); }

Time GrantState::next_deadline() const {
  if (phase_ == Phase::ending && is_empty()) return {};
  Time next = phase_ < Phase::ending ? grant_.ends : Time::max();
  for (const Worker& worker : workers_) {
    if (worker.phase == WorkerPhase::vacating) return {};
    if (worker.is_frozen() && phase_ == Phase::running) next = std::min(next, worker.pause_ends);
    if (worker.phase == WorkerPhase::running && phase_ == Phase::running)
      next = std::min(next, worker.listen_queue.deadline());
  }
  return next;
}

Actions GrantState::on_tick(Time now) {
  Actions out;
  for (unsigned worker = 0; worker < workers_.size(); ++worker) {
    Worker& own = workers_[worker];
    if (own.phase == WorkerPhase::vacating) vacate(worker, {}, false, out);
    if (own.phase == WorkerPhase::freezing && own.is_yielding && own.pause_ends <= now) {
      own.phase = WorkerPhase::running;
      own.is_yielding = false;
      own.needed_at = now;
      out.emplace_back(action::CancelFreeze{worker});
    }
    if (own.is_frozen() && own.pause_ends <= now)
      reclaim(worker,
              own.why_reclaimed +
                  (own.phase == WorkerPhase::paused ? " for longer than its longest_pause" : ""),
              0s, now, out);
    advance_queue(worker, now, out);
  }
  if (now >= grant_.ends)
    end(Error(ErrorCode::lease_ended, "the lease reached its time limit"), out);
  if (phase_ == Phase::ending && is_empty()) phase_ = Phase::over;
  return out;
}

}  // namespace fallow::executor
