// The part of a GrantSession that lets the other clients of a shared lease at its workers.
#include "common/base/secret.hpp"
#include "common/wire/limits.hpp"
#include "executor/grant/grant_session.hpp"

namespace fallow::executor {
namespace {

/// Longer than a client tries to connect for.
constexpr Duration kTurnLasts = 25s;
/// How long the call of a guest that has left may go on before its worker is killed.
constexpr Duration kLeavingGrace = 100ms;

}  // namespace

void GrantSession::check_guest(const std::string& secret, const Sessions& on_node) const {
  if (is_ending_) fail(ErrorCode::lease_ended, "its owner has released the lease");
  if (!load_.is_shared || !same_secret(secret, load_.secret))
    fail(ErrorCode::forbidden, "that is not the lease's token");
  if (guests_.size() >= limits::kGuests) {
    fail(ErrorCode::limit_exceeded, "a lease can have {} guests. Give each group of ranks its own",
         limits::kGuests);
  }
  std::size_t all = grant_.workers;
  std::size_t own = grant_.workers;
  for (const auto& [id, other] : on_node) {
    const std::size_t seats = other->guests_.size() * other->grant_.workers;
    all += seats;
    if (other->user() == user()) own += seats;
  }
  if (all > limits::kGuestChannels ||
      (facilities_.settings.access.is_site && own > limits::kGuestChannels / 2)) {
    fail(ErrorCode::limit_exceeded,
         "a node can have {} guests times workers, and at a site half that for one user. "
         "Give each group of ranks a smaller lease of its own",
         limits::kGuestChannels);
  }
}

std::uint32_t GrantSession::seat_guest(rpc::StreamPtr<v1::HostEvent> stream) {
  const std::uint32_t guest = ++last_guest_;
  // Guests have limits of their own, far above those of a user's requests.
  stream->return_permit();
  guests_[guest].stream = std::move(stream);
  v1::HostEvent event;
  event.mutable_admitted()->set_workers(grant_.workers);
  event.mutable_admitted()->set_protocol(wire::kVersion);
  send(guest, event);
  for (const auto& [index, departure] : departures_) {
    event.mutable_reclaimed()->set_worker(index);
    event.mutable_reclaimed()->set_reason(departure.why);
    if (departure.is_told) send(guest, event);
  }
  return guest;
}

void GrantSession::on_guest_request(std::uint32_t guest, const v1::HostRequest& request) {
  const auto found = guests_.find(guest);
  if (is_ending_ || found == guests_.end()) return;
  if (found->second.stream->backlog() > 1024 + 16 * workers_.size())
    fail(ErrorCode::protocol, "the client does not read");
  if (request.has_listen()) return wish(guest, request.listen());
  obey_about_calls(guest, request);
}

// Coming in.

void GrantSession::wish(std::uint32_t guest, const v1::HostRequest::Way& way) {
  const std::uint32_t index = way.worker();
  worker_at(index);
  (void)way_in(way.transport());
  Door& hook_server = doors_[index];
  // A wish that crossed the news of the last worker's death is made twice.
  const auto seat = hook_server.seated.find(guest);
  if ((seat != hook_server.seated.end() && seat->second == way.transport()) ||
      (hook_server.turn == guest && hook_server.transport == way.transport()))
    return;
  hook_server.seated.erase(guest);
  hook_server.wishes[guest] = way.transport();
  if (hook_server.turn == guest) hook_server.turn.reset();
  call_next(index);
}

void GrantSession::call_next(std::uint32_t index) {
  Door& hook_server = doors_[index];
  if (hook_server.turn || hook_server.wishes.empty() || !workers_[index] ||
      departures_.contains(index))
    return;
  const auto next = hook_server.wishes.extract(hook_server.wishes.begin());
  hook_server.turn = next.key();
  hook_server.transport = next.mapped();
  hook_server.timeout = facilities_.loop.after(
      kTurnLasts, [index, guest = next.key(), this] { end_turn(index, guest); });
  wire::Listen listen = way_in(hook_server.transport);
  listen.guest = next.key();
  guarded([&] { workers_[index]->listen(listen); });
}

void GrantSession::end_turn(std::uint32_t index, std::uint32_t guest) {
  if (doors_[index].turn != guest) return;
  doors_[index].turn.reset();
  call_next(index);
}

void GrantSession::tell(std::uint32_t index, const wire::ClientConnected& seated) {
  Door& hook_server = doors_[index];
  if (guests_.contains(seated.guest) && hook_server.turn == seated.guest)
    hook_server.seated[seated.guest] = hook_server.transport;
  end_turn(index, seated.guest);
}

// Going.

void GrantSession::tell(std::uint32_t /*index*/, const wire::Abandoned& abandoned) {
  if (!guests_.contains(abandoned.guest)) return;
  // As after any reclaim, it runs its repeatable calls again and joins anew.
  guests_.at(abandoned.guest).why_leaving =
      Error(ErrorCode::reclaimed,
            "this process stopped answering during a call, and others needed the worker");
  see_off(abandoned.guest);
}

void GrantSession::tell_guests(std::uint32_t index, const WorkerProcess* worker,
                               const v1::HostEvent& event) {
  for (const auto& [guest, presence] : guests_) {
    const bool is_known = worker != nullptr && worker->knows(guest);
    const std::uint64_t started = is_known ? worker->page_of(guest).calls_started() : 0;
    v1::HostEvent own = event;
    const auto count = [&](auto& end) {
      end.set_calls_started(started);
      end.set_last_unrepeatable(is_known ? worker->page_of(guest).last_unrepeatable() : 0);
    };
    own.has_reclaimed() ? count(*own.mutable_reclaimed()) : count(*own.mutable_exited());
    // One that still waits for its turn will get it from the next worker.
    if (is_known || own.has_reclaimed()) send(guest, std::move(own));
  }
  if (!load_.is_shared) return;
  Door& hook_server = doors_[index];
  hook_server.turn = 0;
  hook_server.seated.clear();
  hook_server.timeout = {};
}

void GrantSession::see_off(std::uint32_t guest) {
  if (!guests_.contains(guest)) return;
  for (auto& [index, hook_server] : doors_) {
    hook_server.wishes.erase(guest);
    hook_server.seated.erase(guest);
    end_turn(index, guest);
  }
  watch_leaving(guest, Clock::now() + kLeavingGrace);
}

void GrantSession::watch_leaving(std::uint32_t guest, Time grace_ends) {
  const bool is_overdue = Clock::now() >= grace_ends;
  bool is_free = true;
  for (const auto& worker : workers_) {
    if (!worker || worker->dismiss(guest)) continue;
    is_free = false;
    if (is_overdue) worker->stop();
  }
  if (is_free) {
    const Guest gone = std::move(guests_.extract(guest).mapped());
    return gone.stream->close(gone.why_leaving);
  }
  guests_.at(guest).leaving = facilities_.loop.after(
      is_overdue ? 20ms : 2ms, [=, this] { watch_leaving(guest, grace_ends); });
}

void GrantSession::close_guests() {
  const Error released(ErrorCode::lease_ended, "its owner has released the lease, or gone");
  for (const auto& [number, guest] : std::exchange(guests_, {}))
    guest.stream->close(why_ended_ && why_ended_->code() != ErrorCode::unreachable ? *why_ended_
                                                                                   : released);
}

}  // namespace fallow::executor
