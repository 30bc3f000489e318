#include "client/lease/grant_state.hpp"

#include "client/lease/start_request.hpp"
#include "common/base/text.hpp"
#include "common/rpc/image_messages.hpp"
#include "common/wire/control.hpp"

namespace fallow::client {

GrantState::GrantState(const LeaseSpec& spec, GrantNumber number,
                       const v1::LeaseEvent::Grant& grant, unsigned first_number, Time now,
                       Actions& out)
    : spec_(spec), number_(number), id_(grant.id()), transports_(spec, grant.node()) {
  const image::Features features = rpc::from_wire(grant.node().features());
  image::Variant variant;
  if (spec.code.image)
    variant = spec.code.image->description().variant_for(spec.sandbox.points, features);
  blank_ = {.node = printable(grant.node().name()), .variant = image::to_text(variant)};
  make_workers(grant.workers(), now);

  v1::HostRequest request;
  if (spec.is_guest) {
    request.mutable_join()->set_grant(id_);
    request.mutable_join()->set_secret(spec.secret);
  } else {
    auto& start = *request.mutable_start() = start_request(spec, variant, features);
    start.set_grant(id_);
    start.set_transport(at(0).transport());
  }
  out.emplace_back(action::OpenGrant{number, grant.node(), first_number});
  out.emplace_back(action::SendToNode{number, std::move(request)});
  recount();
}

void GrantState::make_workers(std::uint32_t count, Time now) {
  workers_.clear();
  workers_.reserve(count);
  for (std::uint32_t index = 0; index < count; ++index)
    workers_.emplace_back(spec_, transports_, first_worker_id(number_, index), blank_, now);
}

WorkerState& GrantState::at(std::uint32_t index) {
  if (index >= workers_.size())
    fail(ErrorCode::protocol, "{} spoke of a worker that is not ours", node());
  return workers_[index];
}

WorkerId GrantState::worker_at(std::uint32_t index) const {
  return index < workers_.size() ? workers_[index].id() : 0;
}

bool GrantState::can_spare(const WorkerState& worker, bool is_ready) const {
  return is_ready && !spec_.is_memory() && connected_ > (worker.has_channel() ? 1U : 0U);
}

void GrantState::recount() {
  size_ = wanting_replacement_ = connected_ = 0;
  Time earliest = Time::max();
  for (const WorkerState& worker : workers_) {
    if (worker.phase() != WorkerState::Phase::reclaimed && !worker.is_given_up())
      ++(worker.wants_replacement() ? wanting_replacement_ : size_);
    if (worker.has_channel()) ++connected_;
    earliest = std::min(earliest, worker.deadline());
  }
  if (phase_ < Phase::leaving) deadline_ = earliest;
}

void GrantState::on_event(const v1::HostEvent& event, bool is_ready, Time now, Actions& out) {
  if (phase_ >= Phase::leaving) return;
  try {
    dispatch(event, is_ready, now, out);
  } catch (const Error& error) {
    give_up(error, now, out);
  }
  recount();
}

void GrantState::dispatch(const v1::HostEvent& event, bool is_ready, Time now, Actions& out) {
  switch (event.event_case()) {
    case v1::HostEvent::kAdmitted: return on_admitted(event.admitted(), now, out);
    case v1::HostEvent::kPreparing: return at(event.preparing()).on_preparing(now);
    case v1::HostEvent::kListening:
      return at(event.listening().worker()).on_listening(event.listening(), now, out);
    case v1::HostEvent::kLoadFailed: {
      WorkerState& worker = at(event.load_failed().worker());
      return worker.on_load_failed(event.load_failed(), can_spare(worker, is_ready), now, out);
    }
    case v1::HostEvent::kSpared: return at(event.spared()).on_spared(now, out);
    case v1::HostEvent::kDeferred:
      return at(event.deferred().worker())
          .on_deferred(from_nanoseconds(event.deferred().for_ns()), now, out);
    case v1::HostEvent::kExited: {
      WorkerState& worker = at(event.exited().worker());
      return worker.on_exited(event.exited(), can_spare(worker, is_ready), now, out);
    }
    case v1::HostEvent::kReclaimed:
      return at(event.reclaimed().worker()).on_reclaimed(event.reclaimed(), out);
    case v1::HostEvent::kPaused:
      return at(event.paused().worker()).on_paused(event.paused(), now, out);
    case v1::HostEvent::kThrottled:
      return at(event.throttled().worker())
          .on_throttled(from_nanoseconds(event.throttled().for_ns()), out);
    case v1::HostEvent::kPlaced: return at(event.placed().worker()).on_placed(event.placed(), out);
    case v1::HostEvent::kAsked: return at(event.asked()).on_asked(now, out);
    case v1::HostEvent::kNotice:
      if (!is_ready) return;
      out.emplace_back(action::WarnOfReclaim{
          fmt::format("{} was reclaimed, as {}", node(), printable(event.notice().reason())),
          now + from_nanoseconds(event.notice().in_ns())});
      return;
    default: fail(ErrorCode::protocol, "{} sent an event that has no place here", node());
  }
}

void GrantState::on_admitted(const v1::HostEvent::Admitted& admitted, Time now, Actions& out) {
  if (std::exchange(phase_, Phase::running) == Phase::running || !spec_.is_guest) return;
  // Reclaimed ones too, which the manager no longer counts. We hear of those next.
  make_workers(std::min(admitted.workers(), spec_.workers), now);
  for (const WorkerState& worker : workers_) worker.request_listen(out);
}

void GrantState::on_dialled(WorkerId worker, const std::optional<std::string>& problem, Time now,
                            Actions& out) {
  if (!is_running(worker)) return;
  at(index_of(worker)).on_dialled(problem, now, out);
  recount();
}

void GrantState::stop_worker(WorkerId worker, const StopRequest& request, Time now, Actions& out) {
  if (!is_running(worker)) return;
  at(index_of(worker)).stop(request, now, out);
  recount();
}

void GrantState::on_pause_checked(WorkerId worker, const PausedWork& work, Time now, Actions& out) {
  if (!is_running(worker)) return;
  at(index_of(worker)).on_pause_checked(work, now, out);
  recount();
}

unsigned GrantState::give_up_paused(unsigned most, Actions& out) {
  unsigned count = 0;
  for (WorkerState& worker : workers_) {
    if (count == most || !worker.wants_replacement()) continue;
    if (phase_ == Phase::running) worker.give_up(out);
    ++count;
  }
  recount();
  return count;
}

void GrantState::on_deadline(bool is_ready, Time now, Actions& out) {
  if (phase_ == Phase::leaving) return finish(out);
  try {
    for (WorkerState& worker : workers_) {
      if (worker.deadline() <= now) worker.on_deadline(can_spare(worker, is_ready), now, out);
    }
  } catch (const Error& error) {
    give_up(error, now, out);
  }
  recount();
}

/// The channels stay open so that no worker complains of losing its own, and the last of their
/// output arrives.
void GrantState::release(const Error& why, Time now, Actions& out) {
  if (phase_ >= Phase::leaving) return;
  phase_ = Phase::leaving;
  deadline_ = now + WorkerState::kDeathWithin;
  if (!spec_.options.wrapper.empty()) deadline_ += wire::kWrapperEndsWithin;
  close_reason_ = {why.code(), why.what()};
  for (const WorkerState& worker : workers_) {
    if (!worker.has_channel()) out.emplace_back(action::CancelDial{worker.id()});
  }
  out.emplace_back(action::ReleaseGrant{number_});
}

void GrantState::give_up(const Error& why, Time now, Actions& out) {
  if (phase_ < Phase::leaving) failure_ = why;
  release(why, now, out);
}

void GrantState::on_stream_ended(const std::optional<Error>& error, Actions& out) {
  if (phase_ == Phase::leaving) {
    close_reason_.is_fenced = !error;
    return finish(out);
  }
  const Error why = error.value_or(Error(ErrorCode::node_lost, "its executor has stopped"));
  const bool is_lost = why.code() == ErrorCode::unreachable && phase_ == Phase::running;
  // Somebody has ended the lease. The lease must know that, but to a call it is any other end.
  const bool was_ended = why.code() == ErrorCode::cancelled || why.code() == ErrorCode::lease_ended;
  const ErrorCode code = was_ended ? ErrorCode::lease_ended : why.code();
  close_reason_ = {.code = is_lost ? ErrorCode::node_lost : code,
                   .cause = why.what(),
                   // The executor says so only once no worker runs a call of ours.
                   .is_fenced = why.code() == ErrorCode::reclaimed};
  failure_ = was_ended ? why
                       : Error(close_reason_.code, fmt::format("node {}: {}", node(), why.what()),
                               why.retry());
  finish(out);
}

void GrantState::finish(Actions& out) {
  phase_ = Phase::over;
  for (const WorkerState& worker : workers_) worker.disconnect(close_reason_, out);
  out.emplace_back(action::DropGrant{number_});
}

}  // namespace fallow::client
