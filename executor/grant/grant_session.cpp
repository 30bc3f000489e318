#include "executor/grant/grant_session.hpp"

#include <sys/resource.h>

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/wire/frame.hpp"
#include "common/wire/limits.hpp"
#include "common/wire/signaling.hpp"
#include "executor/grant/environment.hpp"

namespace fallow::executor {
namespace {

constexpr Bytes kMostUncounted = 32 * kMiB;

void check_limits(const v1::HostRequest::Start& start, const Grant& grant) {
  if (start.protocol() != wire::kVersion) {
    fail(ErrorCode::version_mismatch,
         "the client is of another release than the node's executor (Fallow {}). Use the same on "
         "both",
         FALLOW_VERSION);
  }
  std::size_t environment = 0;
  for (const std::string& entry : start.environment()) environment += entry.size() + 1;
  if (start.secret().size() != wire::kSecretBytes || !v1::Abi_IsValid(start.abi()) ||
      start.functions_size() > limits::kFunctions || start.init().size() > limits::kInit ||
      start.limits_size() > RLIMIT_NLIMITS || environment > limits::kEnvironment ||
      !is_sha256(start.code_digest()) || (start.abi() == v1::ABI_WASM && !start.has_image()) ||
      grant.is_memory() != (start.abi() == v1::ABI_STORE) ||
      (grant.is_memory() && (start.stored() == 0 || start.stored() >= grant.memory_per_worker))) {
    fail(ErrorCode::protocol, "the start order is malformed, or past a limit");
  }
}

Bytes headroom_of(const v1::HostRequest::Start& start, const Grant& grant) {
  const Bytes spare = grant.memory_per_worker - std::min(grant.memory_per_worker, start.stored());
  return spare - std::min(spare, limits::upkeep_of(start.stored()));
}

v1::HostEvent::Exited::Cause to_wire(WorkerProcess::Cause cause) {
  using Exited = v1::HostEvent::Exited;
  switch (cause) {
    case WorkerProcess::Cause::stopped: return Exited::STOPPED;
    case WorkerProcess::Cause::stalled: return Exited::STALLED;
    case WorkerProcess::Cause::out_of_memory: return Exited::OUT_OF_MEMORY;
    case WorkerProcess::Cause::crashed_loading: return Exited::CRASHED_LOADING;
    case WorkerProcess::Cause::out_of_scratch: return Exited::OUT_OF_SCRATCH;
    case WorkerProcess::Cause::spent: return Exited::SPENT;
    default: return Exited::CRASHED;
  }
}

v1::Incident::Kind incident_of(WorkerProcess::Cause cause) {
  switch (cause) {
    case WorkerProcess::Cause::stalled: return v1::Incident::CHANNEL_STALLED;
    case WorkerProcess::Cause::out_of_memory: return v1::Incident::OUT_OF_MEMORY;
    case WorkerProcess::Cause::crashed_loading: return v1::Incident::LOAD_FAILED;
    default: return v1::Incident::WORKER_CRASHED;
  }
}

}  // namespace

GrantSession::GrantSession(const Facilities& facilities, const Grant& grant,
                           rpc::StreamPtr<v1::HostEvent> stream, Handlers handlers)
    : facilities_(facilities),
      grant_(grant),
      stream_(std::move(stream)),
      handlers_(std::move(handlers)),
      workers_(grant.workers) {
  watch_time_limit();
}

void GrantSession::watch_time_limit() {
  timer_ = facilities_.loop.at(grant_.ends, [this] {
    if (Clock::now() < grant_.ends) return watch_time_limit();  // It has been extended.
    end(Error(ErrorCode::lease_ended, "the lease reached its time limit"));
  });
}

void GrantSession::note(v1::Incident::Kind kind, const std::string& detail) const {
  v1::Incident incident;
  incident.set_kind(kind);
  incident.set_lease(grant_.lease);
  incident.set_uid(grant_.user);
  incident.set_detail(printable(detail.substr(0, limits::kName)));
  facilities_.node_metrics.on_incident(std::move(incident));
}

v1::GrantUsage GrantSession::usage() const {
  const auto seconds = [](Duration time) { return std::chrono::duration<double>(time).count(); };
  wire::WatchedPage::Work work = work_of_dead_;
  for (const auto& worker : workers_) {
    if (worker) work += worker->work();
  }
  const Duration elapsed = Clock::now() - began_;
  v1::GrantUsage usage;
  usage.set_grant(grant_.id);
  usage.set_lease(grant_.lease);
  usage.set_uid(grant_.user);
  usage.set_label(grant_.label);
  usage.set_account(grant_.account);
  usage.set_code_digest(digest_);
  usage.set_cores(static_cast<std::uint32_t>(grant_.cores.size()));
  usage.set_started_unix_ms(began_unix_ms_);
  usage.set_elapsed_ms(to_milliseconds(elapsed));
  v1::Consumption& used = *usage.mutable_used();
  const double worker_seconds =
      seconds(elapsed) * grant_.held_workers() + seconds(held_by_reclaimed_);
  used.set_held(worker_seconds * static_cast<double>(grant_.cores_per_worker()));
  // A function has all of its worker's cores, and a poll takes one.
  used.set_in_functions(seconds(work.in_calls) * static_cast<double>(grant_.cores_per_worker()));
  used.set_polling(seconds(work.polling));
  used.set_memory(worker_seconds * static_cast<double>(grant_.memory_per_worker));
  used.set_calls(work.calls);
  return usage;
}

void GrantSession::guarded(const Task& step) {
  try {
    if (!is_ending_) step();
  } catch (const std::exception& failure) {
    end(as_error(failure));
  }
}

void GrantSession::start(const v1::HostRequest::Start& start, std::uint32_t gid) {
  guarded([&] {
    check_limits(start, grant_);
    digest_ = start.code_digest();
    const Environment& spare = facilities_.launcher.config().environment;
    const Environment callers(start.environment().begin(), start.environment().end());
    role_.environment = grant_.is_memory()
                            ? store_environment(callers, spare)
                            : worker_environment(callers, spare, grant_.cores_per_worker());
    if (facilities_.settings.access.is_site) hide_gpus(role_.environment);
    role_.user = {grant_.user, gid, ""};
    role_.fresh_start = needs_fresh_start(role_.environment, spare);
    role_.directory = grant_.is_memory() ? "/" : start.directory();
    role_.umask = start.umask() & 0777U;
    for (const auto& [resource, soft] : start.limits()) role_.limits.push_back({resource, soft});
    // It counts what is only reserved, of which a sanitizer's build has terabytes. So a user's own
    // cluster has it only on request.
    if (start.names_memory() || facilities_.settings.access.is_site)
      role_.data_limit = grant_.memory_per_worker;
    load_ = {.code_path = start.code_path(),
             .abi = static_cast<wire::Abi>(start.abi()),
             .functions = {start.functions().begin(), start.functions().end()},
             .init = start.init(),
             .hot_for = Duration(std::min<std::uint64_t>(start.hot_for_ns(), kForever.count())),
             .secret = start.secret(),
             .is_shared = start.is_shared(),
             .stored = start.stored(),
             .headroom = headroom_of(start, grant_),
             .has_stdout = start.takes_stdout(),
             .most_calls = start.calls_per_worker()};
    first_transport_ = start.transport();
    if (!grant_.is_memory()) {
      plan_private_folders(start);
      plan_entry(start);
    }
    if (!grant_.is_memory() && !start.has_image()) {
      code_ = facilities_.cache.claim({grant_.user, start.code_digest(), start.code_size()},
                                      [this] { guarded([this] { on_code_change(); }); });
    }
    v1::HostEvent event;
    event.mutable_admitted()->set_protocol(wire::kVersion);
    stream_->send(std::move(event));
    on_code_change();
  });
}

void GrantSession::on_code_change() {
  if (code_ && code_->must_upload()) {
    log::info({.lease = grant_.lease}, "lease {}: fetching {} ({})", grant_.lease, grant_.label,
              digest_);
    v1::HostEvent event;
    event.mutable_send_code();
    stream_->send(std::move(event));
  }
  if (code_ && !code_->is_ready()) return;
  for (std::uint32_t index = 0; index < grant_.workers; ++index)
    start_worker(index, first_transport_);
}

void GrantSession::on_request(const v1::HostRequest& request) {
  guarded([&] { handle(request); });
}

void GrantSession::handle(const v1::HostRequest& request) {
  // Requests are answered, and a client that does not read must not cost us memory.
  if (stream_->backlog() > 1024 + 64 * workers_.size())
    fail(ErrorCode::protocol, "the client does not read");
  switch (request.request_case()) {
    case v1::HostRequest::kPiece: hand_over(request.piece()); break;
    case v1::HostRequest::kCode:
      if (!code_) fail(ErrorCode::protocol, "the client sent code that was not asked for");
      code_->upload(request.code());
      if (code_->is_ready()) on_code_change();
      break;
    case v1::HostRequest::kListen:
      // The worker may have died while this was on its way.
      if (const auto& worker = worker_at(request.listen().worker())) {
        worker->listen(way_in(request.listen().transport()));
      }
      break;
    case v1::HostRequest::kNote:
      if (request.note().data().size() > wire::kLongestSignal)
        fail(ErrorCode::protocol, "the client sent too long a note");
      if (const auto& worker = worker_at(request.note().worker()))
        worker->pass_on(request.note().data());
      break;
    case v1::HostRequest::kPrinted:
      if (const auto& worker = worker_at(request.printed().worker()))
        worker->confirm_output(request.printed().number());
      break;
    case v1::HostRequest::kRestart:
      if (const auto crash = unconfirmed_crashes_.extract(request.restart().worker()))
        crash.mapped()();
      start_worker(request.restart().worker(), request.restart().transport());
      break;
    default: obey_about_calls(0, request);
  }
}

void GrantSession::send(std::uint32_t guest, v1::HostEvent event) {
  if (guest == 0) return stream_->send(std::move(event));
  if (const auto found = guests_.find(guest); found != guests_.end())
    found->second.stream->send(std::move(event));
}

void GrantSession::obey_about_calls(std::uint32_t guest, const v1::HostRequest& request) {
  switch (request.request_case()) {
    case v1::HostRequest::kStop: return stop_worker(guest, request.stop());
    case v1::HostRequest::kRecall: return recall(guest, request.recall());
    case v1::HostRequest::kOverdue:
      if (const auto& worker = worker_at(request.overdue().worker());
          worker && worker->knows(guest))
        worker->suspect(guest, request.overdue().number());
      return;
    default: fail(ErrorCode::protocol, "the client sent a request that has no place here");
  }
}

void GrantSession::stop_worker(std::uint32_t guest, const v1::HostRequest::Call& call) {
  const auto& worker = worker_at(call.worker());
  if (!worker || !worker->knows(guest)) return;
  if (call.number() == 0) return worker->stop();
  v1::HostEvent event;
  event.set_spared(call.worker());
  if (load_.is_shared) {
    // Before the call and after it, the worker may be running somebody else's.
    const wire::WatchedPage& page = worker->page_of(guest);
    const bool has_started = page.calls_started() >= call.number();
    if (has_started && !page.is_in_a_call()) return send(guest, std::move(event));
    const Duration allowance(std::min<std::uint64_t>(call.allowance_ns(), kForever.count()));
    const Duration left = allowance - (has_started ? page.time_in_call(Clock::now()) : 0s);
    if (!has_started || left > 0s) {
      event.mutable_deferred()->set_worker(call.worker());
      event.mutable_deferred()->set_for_ns(static_cast<std::uint64_t>(left.count()));
      return send(guest, std::move(event));
    }
  }
  if (!worker->stop_in_call(guest, call.number())) send(guest, std::move(event));
}

void GrantSession::recall(std::uint32_t guest, const v1::Calls& calls) {
  const auto& worker = worker_at(calls.worker());
  if (!worker || !worker->knows(guest) || !worker->recall(guest, calls.after(), calls.up_to()))
    return;
  v1::HostEvent event;
  *event.mutable_recalled() = calls;
  send(guest, std::move(event));
}

std::unique_ptr<WorkerProcess>& GrantSession::worker_at(std::uint32_t index) {
  if (index >= workers_.size()) fail(ErrorCode::protocol, "the grant has no worker {}", index);
  return workers_[index];
}

wire::Listen GrantSession::way_in(const std::string& transport) const {
  const Settings& settings = facilities_.settings;
  if (std::ranges::count(settings.transports, transport) == 0) {
    fail(ErrorCode::no_transport, "{} does not allow the transport {}", settings.name,
         quote(transport));
  }
  return {transport, settings.worker_address(), settings.ports};
}

std::vector<int> GrantSession::cpus_of(std::uint32_t index) const {
  const node::Topology& lent = facilities_.settings.lent;
  const auto own = grant_.cores_of(index);
  std::set<unsigned> cores(own.begin(), own.end());
  for (unsigned core = 0; grant_.is_memory() && core < lent.cores.size(); ++core)
    cores.insert(core);
  return lent.cpus_of(cores);
}

void GrantSession::start_worker(std::uint32_t index, const std::string& transport) {
  auto& worker = worker_at(index);
  if (departures_.contains(index)) return;  // The client is about to hear.
  if (worker || (code_ && !code_->is_ready()))
    fail(ErrorCode::protocol, "worker {} cannot be started now", index);
  const wire::Listen listen = way_in(transport);
  worker = facilities_.warm_pool.take();
  worker->handlers = {[=, this](const wire::Report& report) {
                        std::visit([&](const auto& what) { tell(index, what); }, report);
                      },
                      [=, this](OutputPipes::Piece piece) { on_output(index, std::move(piece)); },
                      [=, this] { on_stuck(index); },
                      [=, this](const WorkerProcess::Exit& exit) { on_exit(index, exit); },
                      {[this] { return stream_->backlog() < 512 + 16 * workers_.size(); },
                       [=, this](const std::string& note) { on_note(index, note); }}};
  role_.cpus = cpus_of(index);
  if (enter_) contain(index);
  worker->load(role_, grant_.memory_per_worker, load_, code_ ? code_->fd() : -1);
  worker->listen(listen);
  handlers_.on_worker();
}

std::vector<WorkerProcess*> GrantSession::workers() const {
  std::vector<WorkerProcess*> found;
  for (const auto& worker : workers_) {
    if (worker) found.push_back(worker.get());
  }
  return found;
}

void GrantSession::tell(std::uint32_t index, const wire::LoadFailed& failure) {
  // The node's fault, not the code's, so the operator should hear of it.
  if (failure.code == ErrorCode::system)
    log::warning({.lease = grant_.lease}, "lease {}: {}", grant_.lease, failure.message);
  note(v1::Incident::LOAD_FAILED, failure.message);
  v1::HostEvent event;
  auto& failed = *event.mutable_load_failed();
  failed.set_worker(index);
  failed.set_code(static_cast<int>(failure.code));
  failed.set_message(printable(failure.message, "\n\t"));
  stream_->send(std::move(event));
}

void GrantSession::tell(std::uint32_t index, const wire::Listening& listening) {
  if (listening.guest == 0) handlers_.on_worker();
  v1::HostEvent event;
  auto& offer = *event.mutable_listening();
  offer.set_worker(index);
  offer.set_pid(static_cast<std::uint32_t>(enter_ ? listening.pid : workers_[index]->pid()));
  offer.set_sandbox(enter_ ? enter_->sandbox : "process");
  for (const int cpu : cpus_of(index)) offer.add_cpus(static_cast<std::uint32_t>(cpu));
  offer.set_transport(printable(listening.transport));
  offer.set_address(facilities_.settings.worker_address());
  offer.set_lacks_directory(listening.lacks_directory);
  offer.set_endpoint(listening.endpoint);
  offer.set_problem(printable(listening.problem));
  send(listening.guest, std::move(event));
}

void GrantSession::on_output(std::uint32_t index, OutputPipes::Piece piece) {
  v1::HostEvent event;
  v1::HostEvent::Output& output = *event.mutable_output();
  output.set_worker(index);
  output.set_mark(piece.mark);
  *(piece.is_stdout ? output.mutable_bytes() : output.mutable_lines()) = std::move(piece.text);
  stream_->send(std::move(event));
}

void GrantSession::on_note(std::uint32_t index, const std::string& note) {
  v1::HostEvent event;
  event.mutable_note()->set_worker(index);
  event.mutable_note()->set_data(note);
  stream_->send(std::move(event));
}

void GrantSession::record_exit(std::uint32_t index, const WorkerProcess::Exit& exit) {
  if (exit.cause == WorkerProcess::Cause::spent) return;
  const Task record = [this, exit, pid = workers_[index]->pid()] {
    log::info({.lease = grant_.lease}, "lease {}: worker {} {}", grant_.lease, pid, exit.how);
    // A client stops its own workers, to cancel a call.
    if (exit.cause != WorkerProcess::Cause::stopped)
      note(incident_of(exit.cause), "it " + exit.how);
  };
  // A client's death ends its workers before we hear of it.
  exit.may_be_fenced ? void(unconfirmed_crashes_[index] = record) : record();
}

void GrantSession::on_exit(std::uint32_t index, const WorkerProcess::Exit& exit) {
  const bool is_reclaimed = exit.cause == WorkerProcess::Cause::reclaimed;
  // A prolog has killed it behind our back.
  if (is_reclaimed) departures_.try_emplace(index, Departure{"a Slurm job needs the node"});
  // A worker may crash or time out during its grace.
  if (!is_ending_ && !is_reclaimed &&
      !(departures_.contains(index) && departures_.at(index).is_told)) {
    record_exit(index, exit);
    v1::HostEvent event;
    auto& exited = *event.mutable_exited();
    exited.set_worker(index);
    exited.set_how(printable(exit.how));
    exited.set_cause(to_wire(exit.cause));
    exited.set_calls_started(exit.calls_started);
    exited.set_last_unrepeatable(workers_[index]->page_of(0).last_unrepeatable());
    exited.set_last_output(exit.last_output);
    exited.set_served_guests(workers_[index]->calls_of_guests() > 0);
    tell_guests(index, workers_[index].get(), event);
    stream_->send(std::move(event));
  }
  work_of_dead_ += workers_[index]->work();
  if (private_folder_) shared_memory_of_dead_ += exit.shared_memory;
  // No worker's limit counts that any more, and only the end of the lease here frees it.
  if (shared_memory_of_dead_ > (is_reclaimed ? kMostUncounted : grant_.memory_per_worker) &&
      !is_ending_) {
    for (unsigned other = 0; other < grant_.workers; ++other) {
      if (other != index || !is_reclaimed)
        reclaim(other, "the memory that its lease has in /dev/shm is needed",
                facilities_.settings.grace);
    }
  }
  // The guests' counts go with it, and a reclaim is told only once its cores are free.
  const auto dead = std::move(workers_[index]);
  porters_.erase(index);
  if (std::exchange(has_filled_cache_, false)) facilities_.launcher.trim_cache_soon();
  if (departures_.contains(index)) vacate(index, dead.get());
  finish_if_empty();
}

void GrantSession::end(const std::optional<Error>& why) {
  if (std::exchange(is_ending_, true)) return;
  log::info({.lease = grant_.lease}, "lease {}: {}", grant_.lease,
            why ? why->what() : "its client has released it, or gone");
  why_ended_ = why;
  for (const auto& worker : workers_) {
    if (worker) worker->stop();
  }
  finish_if_empty();
}

void GrantSession::finish_if_empty() {
  if (!is_ending_ ||
      std::ranges::any_of(workers_, [](const auto& worker) { return worker != nullptr; })) {
    return;
  }
  timer_ = facilities_.loop.after(0s, [this] {
    // The manager hears first, so a client that asks again at once finds the cores idle.
    const auto stream = std::move(stream_);
    const auto why = why_ended_;
    close_guests();
    std::exchange(handlers_.on_over, {})();
    stream->close(why);
  });
}

}  // namespace fallow::executor
