#include "executor/grant/grant_session.hpp"

#include "common/base/log.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"
#include "common/wire/signaling.hpp"
#include "executor/grant/call_requests.hpp"

namespace fallow::executor {
namespace {

/// How long the call of a guest that has left may go on before its worker is killed.
constexpr Duration kLeavingGrace = 100ms;

}  // namespace

GrantSession::GrantSession(const Grant& grant, rpc::StreamPtr<v1::HostEvent> stream,
                           const Settings& settings, EventLoop& loop, Handlers handlers)
    : grant_(grant),
      settings_(settings),
      loop_(loop),
      handlers_(std::move(handlers)),
      stream_(std::move(stream)),
      workers_(grant.workers) {
  carry_out({});
}

std::vector<WorkerProcess*> GrantSession::workers() const {
  std::vector<WorkerProcess*> found;
  for (const Worker& worker : workers_) {
    if (worker.process) found.push_back(worker.process.get());
  }
  return found;
}

std::vector<WorkerProcess*> GrantSession::stuck_workers() const {
  std::vector<WorkerProcess*> found = workers();
  std::erase_if(found, std::not_fn(&WorkerProcess::is_stuck));
  return found;
}

UsageMeter::Work GrantSession::work_of_living() const {
  UsageMeter::Work work;
  for (const WorkerProcess* worker : workers()) work += worker->pages().work();
  return work;
}

v1::GrantUsage GrantSession::usage() const { return meter_.read(work_of_living()); }

void GrantSession::reclaim_all(const std::string& why, Duration grace) {
  for (unsigned worker = 0; worker < grant_.workers; ++worker) reclaim(worker, why, grace);
}

WorkerFacts GrantSession::facts_of(unsigned worker) {
  WorkerProcess* process = process_at(worker);
  if (process == nullptr || is_ending()) return {};
  const Duration progress = process->pages().sample_progress();
  if (grant_.paused.contains(worker)) {
    return {process->can_move(), process->can_move(), 0,
            std::max(progress, Duration(state_.is_needed(worker) ? 1 : 0))};
  }
  const bool can_freeze = state_.may_pause() && process->can_freeze();
  // One that has had no call has nothing to lose.
  return {process->can_move(), can_freeze && process->pages().calls_started() > 0,
          can_freeze ? process->resident_memory() : 0, progress};
}

WorkerUse GrantSession::use_of(unsigned worker) {
  WorkerProcess* process = process_at(worker);
  if (process == nullptr) return {};
  return state_.use_of(worker, process->can_freeze(), process->pages().sample_idle_time(),
                       Clock::now());
}

void GrantSession::yield(unsigned worker, const std::string& why, bool is_for_share) {
  carry_out(
      state_.yield(worker, process_at(worker)->can_freeze(), why, is_for_share, Clock::now()));
}

void GrantSession::throttle(unsigned worker, Duration time) {
  process_at(worker)->throttle(time);
  if (time == 0s) return;
  handlers_.on_throttled(time);
  v1::HostEvent event;
  event.mutable_throttled()->set_worker(worker);
  event.mutable_throttled()->set_for_ns(static_cast<std::uint64_t>(time.count()));
  const auto offer = [&](const rpc::StreamPtr<v1::HostEvent>& stream) {
    if (stream->backlog() <= 64 + 8 * workers_.size()) stream->send(event);
  };
  offer(stream_);
  for (const auto& [number, guest] : guests_) offer(guest.stream);
}

void GrantSession::on_placed(unsigned worker) {
  meter_.on_holdings_changed();
  carry_out(state_.on_placed(worker, starter_->cpus_of(worker), Clock::now()));
}

// The state's actions.

void GrantSession::guarded(const Task& step) {
  try {
    step();
  } catch (const std::exception& failure) {
    end(as_error(failure));
  }
}

void GrantSession::carry_out(Actions actions) {
  // An action may lead to an event, whose own actions then wait their turn.
  const bool is_nested = !actions_.empty();
  std::ranges::move(actions, std::back_inserter(actions_));
  if (is_nested) return;
  for (; !actions_.empty(); actions_.pop_front())
    guarded([this] { std::visit([this](auto& order) { perform(order); }, actions_.front()); });
  tick_ = loop_.at(state_.next_deadline(), [this] { on_tick(); });
}

void GrantSession::on_tick() {
  carry_out(state_.on_tick(Clock::now()));
  if (state_.phase() != GrantState::Phase::over) return;
  const auto stream = std::move(stream_);
  const std::optional<Error> why = state_.why_ended();
  const Error released(ErrorCode::lease_ended, "its owner has released the lease, or gone");
  for (const auto& [number, guest] : std::exchange(guests_, {}))
    guest.stream->close(why && why->code() != ErrorCode::unreachable ? *why : released);
  // The manager hears first, so a client that asks again at once finds the cores idle.
  std::exchange(handlers_.on_over, {})();
  stream->close(why);
}

void GrantSession::send(ClientId client, v1::HostEvent event) {
  if (client == kOwner) return stream_->send(std::move(event));
  if (guests_.contains(client)) guests_.at(client).stream->send(std::move(event));
}

WorkerProcess* GrantSession::process_at(unsigned worker, ClientId client) {
  state_.check_worker(worker);
  WorkerProcess* process = workers_[worker].process.get();
  return process != nullptr && process->pages().knows(client) ? process : nullptr;
}

void GrantSession::perform(const action::StartWorker& order) {
  if (is_ending()) return;
  const wire::Listen listen = starter_->listen_order(order.worker, order.transport, kOwner);
  Worker& worker = workers_[order.worker];
  worker.process = starter_->take_process();
  worker.process->handlers = handlers_for(order.worker);
  if (auto socket = starter_->enter(*worker.process, order.worker)) {
    worker.fetcher = std::make_unique<LayerFetcher>(std::move(*socket), loop_,
                                                    fetcher_handlers_for(order.worker));
  }
  starter_->load(*worker.process, order.worker, code_ ? code_->fd() : -1);
  worker.process->listen(listen);
  handlers_.on_worker();
}

void GrantSession::perform(const action::ListenForGuest& order) {
  if (WorkerProcess* process = process_at(order.worker))
    process->listen(starter_->listen_order(order.worker, order.transport, order.guest));
}

void GrantSession::perform(const action::StopWorker& order) {
  if (WorkerProcess* process = process_at(order.worker)) return process->stop();
  // Its start has failed, which is why the grant is ending.
  carry_out(state_.on_exit(order.worker, {}, settings_.grace, Clock::now()));
}

void GrantSession::perform(const action::ReclaimWorker& order) {
  if (WorkerProcess* process = process_at(order.worker))
    process->reclaim(order.grace, settings_.death_deadline);
}

void GrantSession::perform(const action::CancelFreeze& order) {
  // First, since a job may have come for its cores meanwhile.
  handlers_.on_facts_changed();
  if (state_.phase_of(order.worker) == GrantState::WorkerPhase::running)
    perform(action::RunWorker{order.worker});
}

void GrantSession::perform(const action::HoldPaused& order) {
  handlers_.on_paused(order.worker, order.pause);
  meter_.on_holdings_changed();
}

void GrantSession::perform(const action::RunWorker& order) {
  WorkerProcess& process = *process_at(order.worker);
  process.move_to(starter_->cpus_of(order.worker));
  process.thaw();
}

void GrantSession::perform(const action::FreeCores& order) {
  handlers_.on_reclaimed(order.worker);
  meter_.on_holdings_changed();
}

void GrantSession::perform(const action::Record& order) {
  if (order.kind == v1::Incident::WORKER_STUCK) {
    log::error({.lease = grant_.lease}, "lease {} of uid {}: {}", grant_.lease, grant_.user,
               order.line);
  } else if (!order.line.empty()) {
    log::info({.lease = grant_.lease}, "lease {}: {}", grant_.lease, order.line);
  }
  if (!order.kind) return;
  v1::Incident incident;
  incident.set_kind(*order.kind);
  incident.set_lease(grant_.lease);
  incident.set_uid(grant_.user);
  incident.set_detail(printable(order.detail.substr(0, limits::kName)));
  handlers_.on_incident(std::move(incident));
}

// The owner.

void GrantSession::start(const v1::HostRequest::Start& start,
                         std::unique_ptr<WorkerStarter> starter, CodeCache& cache) {
  starter_ = std::move(starter);
  state_.set_longest_pause(from_nanoseconds(start.longest_pause_ns()));
  meter_.set_code(start.code_digest());
  if (!grant_.is_memory() && !start.has_image()) {
    code_ = cache.claim({grant_.user, start.code_digest(), start.code_size()},
                        [this] { on_code_change(); });
  }
  v1::HostEvent event;
  event.mutable_admitted();
  send(kOwner, std::move(event));
  on_code_change();
}

void GrantSession::on_code_change() {
  if (is_ending()) return;
  if (!code_ || code_->is_ready())
    return carry_out(state_.on_code_ready(starter_->first_transport()));
  if (!code_->must_upload()) return;
  log::info({.lease = grant_.lease}, "lease {}: fetching {} ({})", grant_.lease, grant_.label,
            usage().code_digest());
  v1::HostEvent event;
  event.mutable_send_code();
  send(kOwner, std::move(event));
}

void GrantSession::on_request(const v1::HostRequest& request) {
  if (!is_ending()) guarded([&] { handle(request); });
}

void GrantSession::handle(const v1::HostRequest& request) {
  // Requests are answered, and a client that does not read must not cost us memory.
  if (stream_->backlog() > 1024 + 64 * workers_.size())
    fail(ErrorCode::protocol, "the client does not read");
  switch (request.request_case()) {
    case v1::HostRequest::kRestart:
      return carry_out(state_.restart(request.restart().worker(), request.restart().transport()));
    case v1::HostRequest::kCode:
      if (!code_) fail(ErrorCode::protocol, "the client sent code that was not asked for");
      code_->upload(request.code());
      if (code_->is_ready()) on_code_change();
      return;
    case v1::HostRequest::kPiece:
      state_.check_worker(request.piece().worker());
      if (const auto& fetcher = workers_[request.piece().worker()].fetcher)
        fetcher->hand_over(request.piece().data());
      return;
    case v1::HostRequest::kListen:
      if (WorkerProcess* process = process_at(request.listen().worker()))
        process->listen(starter_->listen_order(request.listen().worker(),
                                               request.listen().transport(), kOwner));
      return;
    case v1::HostRequest::kSignaling:
      if (request.signaling().data().size() > wire::kLongestSignal)
        fail(ErrorCode::protocol, "the client sent too long a message for a worker");
      if (WorkerProcess* process = process_at(request.signaling().worker()))
        process->pass_on(request.signaling().data());
      return;
    case v1::HostRequest::kPrinted:
      if (WorkerProcess* process = process_at(request.printed().worker()))
        process->confirm_output(request.printed().number());
      return;
    case v1::HostRequest::kGiveUp: {
      const WorkerProcess* process = process_at(request.give_up().worker());
      // Guests know nothing of it, and may begin a call at any moment.
      const bool has_gone_on = process != nullptr && (starter_->is_shared() ||
                                                      process->pages().of(kOwner).calls_started() >
                                                          request.give_up().number());
      return carry_out(
          state_.give_up(request.give_up().worker(), has_gone_on ? kForever : 0s, Clock::now()));
    }
    case v1::HostRequest::kNeeded:
      state_.on_needed(request.needed(), Clock::now());
      if (state_.is_needed(request.needed())) handlers_.on_facts_changed();
      return;
    case v1::HostRequest::kCheckUse: return report_use();
    default: return handle_call_request(kOwner, request);
  }
}

void GrantSession::report_use() {
  const auto is_busy = [](const WorkerProcess* worker) { return worker->pages().is_in_a_call(); };
  if (!meter_.has_new_calls(work_of_living()) && std::ranges::none_of(workers(), is_busy)) return;
  v1::HostEvent event;
  event.set_in_use(true);
  send(kOwner, std::move(event));
}

void GrantSession::handle_call_request(ClientId client, const v1::HostRequest& request) {
  std::optional<v1::HostEvent> answer;
  if (request.has_stop()) {
    if (WorkerProcess* process = process_at(request.stop().worker(), client))
      answer = stop_call(*process, client, request.stop(), starter_->is_shared());
  } else if (request.has_recall()) {
    if (WorkerProcess* process = process_at(request.recall().worker(), client))
      answer = recall_calls(*process, client, request.recall());
  } else if (request.has_overdue()) {
    if (WorkerProcess* process = process_at(request.overdue().worker(), client))
      process->suspect(client, request.overdue().number());
  } else {
    fail(ErrorCode::protocol, "the client sent a request that has no place here");
  }
  if (answer) send(client, std::move(*answer));
}

// Guests.

void GrantSession::check_guest(const std::string& secret, const Sessions& on_node) const {
  if (is_ending()) fail(ErrorCode::lease_ended, "its owner has released the lease");
  if (!starter_->is_shared() || !same_secret(secret, starter_->secret()))
    fail(ErrorCode::forbidden, "that is not the lease's token");
  if (guests_.size() >= limits::kGuests) {
    fail(ErrorCode::limit_exceeded, "a lease can have {} guests. Give each group of ranks its own",
         limits::kGuests);
  }
  std::size_t all = grant_.workers;
  std::size_t own = grant_.workers;
  for (const auto& [id, other] : on_node) {
    const std::size_t channels = other->guests_.size() * other->grant_.workers;
    all += channels;
    if (other->grant_.user == grant_.user) own += channels;
  }
  if (all > limits::kGuestChannels ||
      (settings_.access.is_site && own > limits::kGuestChannels / 2)) {
    fail(ErrorCode::limit_exceeded,
         "a node can have {} guests times workers, and at a site half that for one user. "
         "Give each group of ranks a smaller lease of its own",
         limits::kGuestChannels);
  }
}

ClientId GrantSession::add_guest(rpc::StreamPtr<v1::HostEvent> stream) {
  // Guests have limits of their own, far above those of a user's requests.
  stream->return_permit();
  guests_[++last_guest_].stream = std::move(stream);
  carry_out(state_.add_guest(last_guest_));
  return last_guest_;
}

void GrantSession::on_guest_request(ClientId guest, const v1::HostRequest& request) {
  if (is_ending() || !guests_.contains(guest)) return;
  if (guests_.at(guest).stream->backlog() > 1024 + 16 * workers_.size())
    fail(ErrorCode::protocol, "the client does not read");
  if (!request.has_listen()) return handle_call_request(guest, request);
  const std::string& transport = request.listen().transport();
  starter_->check_transport(transport);
  carry_out(state_.request_listen(guest, request.listen().worker(), transport, Clock::now()));
}

void GrantSession::remove_guest(ClientId guest) {
  if (!guests_.contains(guest)) return;
  carry_out(state_.on_guest_leaving(guest, Clock::now()));
  await_guests_calls(guest, Clock::now() + kLeavingGrace);
}

void GrantSession::await_guests_calls(ClientId guest, Time grace_ends) {
  const bool is_overdue = Clock::now() >= grace_ends;
  bool is_free = true;
  for (WorkerProcess* worker : workers()) {
    if (worker->pages().dismiss(guest)) continue;
    is_free = false;
    if (is_overdue) worker->stop();
  }
  if (is_free) {
    // It may have asked for another turn while its call was ending.
    carry_out(state_.on_guest_leaving(guest, Clock::now()));
    state_.remove_guest(guest);
    const Guest gone = std::move(guests_.extract(guest).mapped());
    return gone.stream->close(gone.why_leaving);
  }
  guests_.at(guest).leaving =
      loop_.after(is_overdue ? 20ms : 2ms, [=, this] { await_guests_calls(guest, grace_ends); });
}

// Workers.

WorkerProcess::Handlers GrantSession::handlers_for(unsigned worker) {
  const auto on_output = [=, this](OutputPipes::Piece piece) {
    v1::HostEvent event;
    v1::HostEvent::Output& output = *event.mutable_output();
    output.set_worker(worker);
    output.set_mark(piece.mark);
    *(piece.is_stdout ? output.mutable_bytes() : output.mutable_lines()) = std::move(piece.text);
    output.set_progress(piece.progress);
    send(kOwner, std::move(event));
  };
  const auto on_signal = [=, this](const std::string& data) {
    v1::HostEvent event;
    event.mutable_signaling()->set_worker(worker);
    event.mutable_signaling()->set_data(data);
    send(kOwner, std::move(event));
  };
  const auto on_stuck = [=, this] {
    const WorkerProcess& process = *workers_[worker].process;
    carry_out(state_.on_stuck(worker, process.pid(), process.pages().calls()));
    handlers_.on_facts_changed();
  };
  const auto on_frozen = [=, this] {
    WorkerProcess& process = *workers_[worker].process;
    WorkerPages& pages = process.pages();
    carry_out(state_.on_frozen(
        worker,
        {process.resident_memory(), pages.calls(), pages.sample_progress(), pages.work().in_calls},
        Clock::now()));
  };
  return {[=, this](const wire::Report& report) {
            std::visit([&](const auto& what) { on_report(worker, what); }, report);
          },
          on_output,
          on_stuck,
          on_frozen,
          [=, this](const WorkerExit& exit) { on_exit(worker, exit); },
          {[this] { return stream_->backlog() < 512 + 16 * workers_.size(); }, on_signal}};
}

LayerFetcher::Handlers GrantSession::fetcher_handlers_for(unsigned worker) {
  const auto on_busy = [=, this] {
    starter_->on_filling_cache();
    v1::HostEvent event;
    event.set_preparing(worker);
    if (stream_->backlog() <= 64 + 16 * workers_.size()) send(kOwner, std::move(event));
  };
  const auto on_want = [=, this](const wire::WantPiece& want) {
    on_busy();
    v1::HostEvent event;
    event.mutable_want()->set_worker(worker);
    event.mutable_want()->set_digest(want.digest);
    event.mutable_want()->set_offset(want.offset);
    send(kOwner, std::move(event));
  };
  return {on_want, on_busy, [this] { starter_->on_prepared(); }};
}

void GrantSession::on_report(unsigned worker, const wire::LoadFailed& failure) {
  // The node's fault, not the code's, so the operator should hear of it.
  if (failure.code == ErrorCode::system)
    log::warning({.lease = grant_.lease}, "lease {}: {}", grant_.lease, failure.message);
  perform(action::Record{"", v1::Incident::LOAD_FAILED, failure.message});
  v1::HostEvent event;
  auto& failed = *event.mutable_load_failed();
  failed.set_worker(worker);
  failed.set_code(static_cast<int>(failure.code));
  failed.set_message(printable(failure.message, "\n\t"));
  send(kOwner, std::move(event));
}

void GrantSession::on_report(unsigned worker, const wire::Listening& listening) {
  if (listening.guest == kOwner) handlers_.on_worker();
  state_.on_listening(worker, Clock::now());
  v1::HostEvent event;
  *event.mutable_listening() = starter_->describe(*workers_[worker].process, worker, listening);
  send(listening.guest, std::move(event));
}

void GrantSession::on_report(unsigned worker, const wire::ClientConnected& connected) {
  carry_out(state_.on_connected(worker, connected.guest, Clock::now()));
}

void GrantSession::on_report(unsigned /*worker*/, const wire::Abandoned& abandoned) {
  if (!guests_.contains(abandoned.guest)) return;
  // As after any reclaim, it runs its repeatable calls again and joins anew.
  guests_.at(abandoned.guest).why_leaving =
      Error(ErrorCode::reclaimed,
            "this process stopped answering during a call, and others needed the worker");
  remove_guest(abandoned.guest);
}

void GrantSession::on_exit(unsigned worker, WorkerExit exit) {
  const Worker dead = std::move(workers_[worker]);
  meter_.on_exit(dead.process->pages().work());
  starter_->on_prepared();
  if (private_folder().empty()) exit.shared_memory = 0;
  carry_out(state_.on_exit(worker, exit, settings_.grace, Clock::now()));
}

}  // namespace fallow::executor
