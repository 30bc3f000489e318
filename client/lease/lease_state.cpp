#include "client/lease/lease_state.hpp"

#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::client {

LeaseState::LeaseState(const LeaseSpec& spec, std::function<bool()> has_work, std::uint32_t seed,
                       Time now)
    : spec_(spec),
      source_(spec.is_guest ? GrantSource::for_guest(spec, seed) : GrantSource::for_owner(spec)),
      term_(std::move(has_work)),
      shortage_{now} {}

LeaseStatus LeaseState::status() const {
  LeaseStatus status{.grants = static_cast<unsigned>(grants_.size()),
                     .is_ready = is_ready(),
                     .has_had_a_worker = has_had_a_worker_,
                     .ends = term_.ends(),
                     .waits_until = shortage_.since + spec_.options.wait};
  for (const auto& [number, grant] : grants_) {
    status.workers += grant.size();
    status.connected += grant.connected();
    if (grant.phase() == GrantState::Phase::admitting) status.is_all_admitted = false;
  }
  return status;
}

WorkerId LeaseState::worker_at(GrantNumber grant, std::uint32_t index) const {
  const auto found = grants_.find(grant);
  return found == grants_.end() ? 0 : found->second.worker_at(index);
}

// Time.

Time LeaseState::next_deadline() const {
  Time next = why_ended_ ? Time::max()
                         : std::min({source_->deadline(), term_.deadline(), shortage_.announce_at,
                                     shortage_.give_up_at});
  for (const auto& [number, grant] : grants_) next = std::min(next, grant.deadline());
  return next;
}

Actions LeaseState::on_tick(Time now) {
  Actions out;
  std::vector<GrantNumber> due;
  for (const auto& [number, grant] : grants_) {
    if (grant.deadline() <= now) due.push_back(number);
  }
  for (const GrantNumber number : due) {
    GrantState& grant = grants_.at(number);
    if (grant.deadline() <= now) grant.on_deadline(is_ready(), now, out);
    remove_if_over(number, now, out);
  }
  if (!due.empty()) review(now, out);
  if (term_.has_expired(now))
    end({ErrorCode::lease_ended, "the lease reached its time limit"}, now, out);
  if (!why_ended_ && shortage_.give_up_at <= now) give_up_waiting(now, out);
  if (why_ended_) return out;
  if (shortage_.announce_at <= now) {
    shortage_.announce_at = Time::max();
    out.emplace_back(action::Notice{fmt::format(
        "waiting{} for {}: {}",
        spec_.options.wait < kForever ? " up to " + format_duration(spec_.options.wait) : "",
        is_ready() ? "a worker" : "a lease", source_->shortage())});
  }
  source_->on_tick(status(), now, out);
  if (spec_.options.shared && term_.is_check_due(now)) check_use(out);
  send_extension(now, out);
  return out;
}

Actions LeaseState::extend(std::uint64_t number, Duration more, Time now) {
  Actions out;
  term_.extend(number, more);
  why_ended_ ? term_.cancel_extensions(*why_ended_, out) : send_extension(now, out);
  return out;
}

Actions LeaseState::on_extend_answered(const std::optional<Error>& error, Time now) {
  Actions out;
  term_.on_answer(error, now, out);
  return out;
}

/// Only the nodes see the guests' calls.
void LeaseState::check_use(Actions& out) const {
  for (const auto& [number, grant] : grants_) {
    if (grant.phase() == GrantState::Phase::running) send_to_node(number, out).set_check_use(true);
  }
}

void LeaseState::send_extension(Time now, Actions& out) {
  const std::optional<Time> ends = term_.next_request(now);
  if (!ends) return;
  v1::ExtendRequest request;
  request.set_lease(spec_.id);
  request.set_time_left_ms(to_milliseconds(time_until(*ends, now)));
  for (const auto& [number, grant] : grants_) {
    if (grant.phase() == GrantState::Phase::running) request.add_grants(grant.id());
  }
  out.emplace_back(action::SendExtend{std::move(request)});
}

// The manager.

Actions LeaseState::on_lease_event(const v1::LeaseEvent& event, Time now) {
  Actions out;
  if (why_ended_) return out;
  if (event.has_waiting()) {
    source_->on_waiting(printable(event.waiting()));
    if (!has_had_a_worker_) shortage_.announce_at = now + 1s;
  }
  if (event.has_begun())
    source_->on_begun(from_milliseconds(event.begun().time_limit_ms()), term_, now);
  if (event.has_grant()) take_up(event.grant(), now, out);
  review(now, out);
  return out;
}

Actions LeaseState::on_request_ended(const std::optional<Error>& error, Time now) {
  Actions out;
  if (why_ended_) return out;
  if (const auto why = source_->on_request_ended(error, status(), now)) end(*why, now, out);
  review(now, out);
  return out;
}

void LeaseState::take_up(const v1::LeaseEvent::Grant& grant, Time now, Actions& out) {
  shortage_.announce_at = Time::max();
  const auto is_known = [&](const auto& entry) { return entry.second.id() == grant.id(); };
  try {
    if (std::ranges::any_of(grants_, is_known) || !source_->on_grant(grant, status())) return;
  } catch (const Error& why) {
    return end(why, now, out);
  }
  const std::string node = printable(grant.node().name());
  if (spec_.options.memory != 0 && !spec_.is_memory() && grant.node().limits() == "rlimits") {
    out.emplace_back(action::Notice{node + " has no cgroups to use, so an rlimit holds the "
                                           "workers' memory, and counts what they reserve",
                                    "rlimits"});
  }
  const GrantNumber number = ++last_grant_;
  try {
    grants_.try_emplace(number, spec_, number, grant, workers_numbered_, now, out);
    workers_numbered_ += grant.workers();
    replace_paused(out);
  } catch (const std::exception& failure) {
    on_grant_failed(node, as_error(failure), now, out);
  }
}

void LeaseState::replace_paused(Actions& out) {
  unsigned held = 0;
  for (const auto& [number, grant] : grants_) held += grant.size() + grant.wanting_replacement();
  for (auto& [number, grant] : grants_) {
    if (held > spec_.workers) held -= grant.give_up_paused(held - spec_.workers, out);
  }
}

// The grants.

template <class Change>
Actions LeaseState::change_grant(GrantNumber number, Time now, const Change& change) {
  Actions out;
  const auto found = grants_.find(number);
  if (found == grants_.end()) return out;
  change(found->second, out);
  remove_if_over(number, now, out);
  review(now, out);
  return out;
}

Actions LeaseState::on_host_event(GrantNumber grant, const v1::HostEvent& event, Time now) {
  if (event.has_in_use()) {
    if (!why_ended_) term_.on_work(now);
    return {};
  }
  shortage_.is_for_share |= event.paused().is_for_share() || event.reclaimed().is_for_share();
  return change_grant(grant, now, [&](GrantState& state, Actions& out) {
    const unsigned wanted = state.wanting_replacement();
    const unsigned before = state.size();
    state.on_event(event, is_ready(), now, out);
    if (event.has_paused() && state.size() < before)
      on_reclaim("its workers on " + state.node() + " are paused", now, out);
    // The open request asks for too many.
    if (state.wanting_replacement() < wanted) source_->on_reclaim(source_->shortage(), now);
    if (!event.has_reclaimed() || state.phase() != GrantState::Phase::running) return;
    on_reclaim(
        fmt::format("{} was reclaimed, as {}", state.node(), printable(event.reclaimed().reason())),
        now, out);
  });
}

Actions LeaseState::on_stream_ended(GrantNumber grant, const std::optional<Error>& error,
                                    Time now) {
  return change_grant(grant, now,
                      [&](GrantState& state, Actions& out) { state.on_stream_ended(error, out); });
}

Actions LeaseState::on_dialled(WorkerId worker, const std::optional<std::string>& problem,
                               Time now) {
  return change_grant(grant_of(worker), now, [&](GrantState& state, Actions& out) {
    state.on_dialled(worker, problem, now, out);
  });
}

Actions LeaseState::stop_worker(WorkerId worker, const StopRequest& request, Time now) {
  return change_grant(grant_of(worker), now, [&](GrantState& state, Actions& out) {
    state.stop_worker(worker, request, now, out);
  });
}

Actions LeaseState::on_pause_checked(WorkerId worker, const PausedWork& work, Time now) {
  return change_grant(grant_of(worker), now, [&](GrantState& state, Actions& out) {
    const unsigned before = state.size();
    state.on_pause_checked(worker, work, now, out);
    if (state.size() != before)
      on_reclaim("its workers on " + state.node() + " are paused", now, out);
  });
}

Actions LeaseState::give_up_grant(GrantNumber grant, const Error& why, Time now) {
  return change_grant(grant, now,
                      [&](GrantState& state, Actions& out) { state.give_up(why, now, out); });
}

void LeaseState::remove_if_over(GrantNumber number, Time now, Actions& out) {
  if (grants_.at(number).phase() != GrantState::Phase::over) return;
  const auto over = grants_.extract(number);
  if (const auto& failure = over.mapped().failure())
    on_grant_failed(over.mapped().node(), *failure, now, out);
}

void LeaseState::on_grant_failed(const std::string& node, const Error& why, Time now,
                                 Actions& out) {
  if (why_ended_) return;
  if (why.code() == ErrorCode::reclaimed) return on_reclaim(why.what(), now, out);
  if (why.code() == ErrorCode::cancelled)
    return end({ErrorCode::lease_ended, why.what()}, now, out);
  // Other memory would not have the data.
  if (spec_.is_memory() && is_ready()) return end(why, now, out);
  if (const auto last = source_->on_grant_failed(node, why, status(), now, out))
    end(*last, now, out);
}

void LeaseState::on_reclaim(const std::string& why, Time now, Actions& out) {
  if (spec_.is_memory() && is_ready()) return end({ErrorCode::reclaimed, why}, now, out);
  shortage_.is_from_reclaim = true;
  source_->on_reclaim(why, now);
}

// The lease as a whole.

/// Follows any change, and is the one place that moves the phase on, short of the end.
void LeaseState::review(Time now, Actions& out) {
  if (why_ended_ && grants_.empty()) phase_ = Phase::ended;
  if (why_ended_ || !term_.ends()) return;
  const LeaseStatus now_has = status();
  const bool is_whole = now_has.connected == spec_.workers;
  if (now_has.connected > 0) has_had_a_worker_ = true;
  if (is_whole) shortage_.is_from_reclaim = false;
  if (is_whole &&
      std::ranges::none_of(grants_, [](const auto& entry) { return entry.second.has_paused(); }))
    shortage_.is_for_share = false;
  const bool has_enough = source_->review(now_has, out);
  if (has_enough && !is_ready()) out.emplace_back(action::Ready());
  const Phase once_ready = is_whole ? Phase::running : Phase::refilling;
  phase_ = has_enough || is_ready() ? once_ready : Phase::starting;

  const unsigned needed = is_ready() ? 1 : spec_.min_workers;
  if (std::exchange(shortage_.is_over, now_has.connected >= needed)) {
    shortage_.since = now;
    shortage_.was_reported = false;
  }
  if (now_has.workers >= needed) {
    shortage_.give_up_at = Time::max();
    if (std::exchange(shortage_.is_refusing, false)) out.emplace_back(action::RefuseCalls());
  } else if (shortage_.give_up_at == Time::max() || now_has.grants > 0) {
    // Grants may be on their way, even to a lease that has no time left to wait.
    shortage_.give_up_at = std::max(shortage_.since + spec_.options.wait, now + 1s);
  }
}

void LeaseState::give_up_waiting(Time now, Actions& out) {
  shortage_.give_up_at = Time::max();
  const Error why = make_error(ErrorCode::no_capacity, "the lease has had no {} for {}: {}",
                               spec_.is_memory() ? "memory" : "worker",
                               format_duration(now - shortage_.since), source_->shortage());
  if (!is_ready()) return end(why, now, out);
  if (!shortage_.is_for_share) {
    shortage_.is_refusing = true;
    out.emplace_back(action::RefuseCalls{why, shortage_.is_from_reclaim});
  }
  if (shortage_.is_from_reclaim && !std::exchange(shortage_.was_reported, true)) {
    out.emplace_back(
        action::Notice{fmt::format("{}. {} wait on, up to its time limit", why.what(),
                                   shortage_.is_for_share ? "Calls" : "Repeatable calls")});
  }
}

Actions LeaseState::end(const Error& why, Time now) {
  Actions out;
  end(why, now, out);
  return out;
}

void LeaseState::end(const Error& why, Time now, Actions& out) {
  if (why_ended_) return;
  why_ended_ = why;
  phase_ = grants_.empty() ? Phase::ended : Phase::releasing;
  out.emplace_back(action::CloseRequest());
  out.emplace_back(action::End{why});
  term_.cancel_extensions(why, out);
  for (auto& [number, grant] : grants_) grant.release(why, now, out);
}

}  // namespace fallow::client
