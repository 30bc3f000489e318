#include "executor/process/worker_process.hpp"

#include <unistd.h>

#include "common/base/affinity.hpp"
#include "common/base/procfs.hpp"
#include "common/wire/codec.hpp"
#include "executor/process/priority.hpp"

namespace fallow::executor {
namespace {

/// A reply is on its way for a moment after its call.
constexpr Duration kReplyLeavesWithin = 5ms;
/// At a job's end, a worker may get its SIGTERM before the executor does.
constexpr Duration kJobEndsWithin = 250ms;
/// Once a store has begun to free its memory, no signal stops it.
constexpr Duration kStoreWakesWithin = 50ms;
constexpr Duration kFrozenCheckEvery = 200us;
constexpr Duration kSandboxEmptiesWithin = 5s;
/// How long a function has after SIGTERM. A client gives up on the worker a little later.
constexpr Duration kCleanUpWithin = 2s;

}  // namespace

WorkerProcess::WorkerProcess(Launcher& launcher, EventLoop& loop)
    : launcher_(launcher),
      loop_(loop),
      output_(loop, pages_.of(kOwner),
              [this](OutputPipes::Piece piece) { handlers.on_output(std::move(piece)); }) {
  auto [ours, theirs] = PacketSocket::pair();
  control_ = std::move(ours);
  id_ = launcher_.start(duplicate(theirs.fd()), output_.open_stderr(),
                        [this](const launch::Event& event) { on_event(event); });
}

WorkerProcess::~WorkerProcess() {
  pages_.forbid_calls();
  if (!died_at_) kill();
  launcher_.forget(id_);
}

void WorkerProcess::stop_as(Cause cause) {
  if (stopping_) return;
  stopping_ = cause;
  set_yielding(false);
  end_throttle();
  // The signal takes a while, in which it must start no call that could have gone elsewhere.
  pages_.forbid_calls();
  is_terminated_ = (cause == Cause::stopped || cause == Cause::reclaimed) && terminator_.write &&
                   !is_frozen_ && (pages_.is_in_a_call() || (is_wrapped_ && has_listened_));
  if (!is_terminated_) return kill();
  pages_.mark_terminated();
  std::ignore = write(terminator_.write.get(), "", 1);
  if (is_wrapped_ && !is_reclaimed()) return kill_within(wire::kWrapperEndsWithin);
  kill_within(is_reclaimed() && launcher_.config().is_beside_jobs ? kCleanUpBeforeJob
                                                                  : kCleanUpWithin);
}

void WorkerProcess::kill() {
  freezing_ = {};
  set_yielding(false);
  launcher_.kill(id_);
  end_throttle();
  if (is_frozen_) launcher_.config().cgroups.kill_frozen(id_);
}

void WorkerProcess::set_yielding(bool yields) {
  const int nice = launcher_.config().worker_nice;
  // A store has no core of its own, and would starve on a job's.
  if (nice == 0 || is_store_ || pid_ == 0 || died_at_) return;
  if (yields && (stopping_ || is_reclaimed() || is_frozen_)) return;
  if (std::exchange(is_yielding_, yields) != yields) renice(processes(), yields ? nice : 0);
}

void WorkerProcess::kill_within(Duration time) {
  kill_at_ = std::min(kill_at_, Clock::now() + time);
  kill_ = loop_.at(kill_at_, [this] { launcher_.kill(id_); });
}

void WorkerProcess::stop_for_scratch(Bytes limit) {
  scratch_limit_ = limit;
  stop_as(Cause::out_of_scratch);
}

void WorkerProcess::listen(const wire::Listen& listen) {
  if (listen.guest == 0 && relay_) return order(listen, {});
  if (listen.guest == 0) {
    auto [ours, theirs] = PacketSocket::pair();
    relay_.emplace(std::move(ours), pages_.of(kOwner), loop_, handlers.of_signals);
    terminator_ = make_pipe();  // We keep its other end too, or a write might raise SIGPIPE.
    set_nonblocking(terminator_.write.get());
    return order(listen, std::array{theirs.fd(), terminator_.read.get()});
  }
  // The guest has given up an earlier way in, whose channel the worker may hold.
  if (!pages_.dismiss(listen.guest)) return stop();
  wire::WatchedPage& page = pages_.add(listen.guest);
  if (stopping_ || is_reclaimed()) page.forbid_calls_after(wire::WorkerPage::kCount);
  const Fd file = page.take_file();
  order(listen, std::array{file.get()});
}

void WorkerProcess::pass_on(const std::string& signal) {
  if (!relay_ || relay_->send(signal)) return;
  relay_.reset();
  stop_as(Cause::stalled);
}

bool WorkerProcess::stop_in_call(std::uint32_t guest, std::uint64_t number) {
  if (!pages_.of(guest).forbid_calls_after(number)) return false;
  is_stopped_for_a_call_ = !stopping_;
  stop();
  return true;
}

void WorkerProcess::suspect(std::uint32_t guest, std::uint64_t number) {
  if (!is_debugged_ && !is_frozen_ && pages_.is_stalled(guest, number)) stop_as(Cause::stalled);
}

void WorkerProcess::reclaim(Duration grace, Duration death_deadline) {
  if (!is_reclaimed()) reclaim_ = Reclaim::under_way;
  set_yielding(false);
  pages_.forbid_calls();
  end_throttle();
  const bool has_job_waiting = launcher_.config().is_beside_jobs;
  if (is_terminated_) kill_within(has_job_waiting ? kCleanUpBeforeJob : kCleanUpWithin);
  if (is_store_ && !pages_.of(kOwner).is_loading()) {
    grace_ = loop_.after(grace, [this] { clear_out_store(); });
  } else {
    watch_last_call(Clock::now() + grace, false);
  }
  deadline_ = loop_.after(
      grace + (has_job_waiting ? kCleanUpBeforeJob : kCleanUpWithin) + death_deadline, [this] {
        reclaim_ = Reclaim::stuck;
        handlers.on_stuck();
      });
}

/// Killing it would leave its pages with whoever else on the node has them mapped.
void WorkerProcess::clear_out_store() {
  relay_.reset();
  grace_ = loop_.after(kStoreWakesWithin, [this] { stop_as(Cause::reclaimed); });
}

void WorkerProcess::watch_last_call(Time grace_ends, bool was_idle) {
  const Time now = Clock::now();
  const bool is_idle = !pages_.is_in_a_call();
  if (now >= grace_ends || is_frozen_ || (was_idle && is_idle) || pages_.calls_started() == 0)
    return stop_as(Cause::reclaimed);
  grace_ = loop_.at(std::min(grace_ends, now + kReplyLeavesWithin),
                    [=, this] { watch_last_call(grace_ends, is_idle); });
}

/// One that is loading would go back to the CPUs that it began with, and without a cgroup a child
/// could be left behind.
bool WorkerProcess::can_move() const {
  return has_listened_ && !stopping_ && !died_at_ && launcher_.config().cgroups.exist();
}

bool WorkerProcess::can_freeze() const {
  return can_move() && launcher_.config().cgroups.can_freeze(id_);
}

Bytes WorkerProcess::resident_memory() const {
  return launcher_.config().cgroups.resident_memory_of(id_);
}

void WorkerProcess::freeze() {
  is_frozen_ = true;
  throttle_ = {};
  launcher_.config().cgroups.set_frozen(id_, true);
  set_yielding(false);
  await_frozen();
}

void WorkerProcess::await_frozen() {
  freezing_ = loop_.after(kFrozenCheckEvery, [this] {
    if (!launcher_.config().cgroups.is_frozen(id_)) return await_frozen();
    pages_.on_frozen();
    handlers.on_frozen();
  });
}

void WorkerProcess::thaw() {
  if (!std::exchange(is_frozen_, false)) return;
  freezing_ = {};
  pages_.on_thawed();
  set_yielding(true);
  launcher_.config().cgroups.set_frozen(id_, false);
}

void WorkerProcess::throttle(Duration time) {
  if (time == 0s) return end_throttle();
  if (is_frozen_ || is_reclaimed() || !can_freeze()) return;
  if (!throttle_) launcher_.config().cgroups.set_frozen(id_, true);
  throttle_ = loop_.after(time, [this] { end_throttle(); });
}

void WorkerProcess::end_throttle() {
  if (std::exchange(throttle_, {})) launcher_.config().cgroups.set_frozen(id_, false);
}

void WorkerProcess::move_to(const std::vector<int>& cpus) {
  if (cpus.empty() || std::exchange(moved_to_, cpus) == cpus) return;
  launcher_.config().cgroups.move(id_, cpus);
  if (died_at_ || pid_ == 0) return;
  for (const pid_t pid : processes()) move_process(pid, cpus);
}

std::vector<pid_t> WorkerProcess::processes() const {
  // Without a cgroup this reads all of /proc.
  const Cgroups& cgroups = launcher_.config().cgroups;
  std::vector<pid_t> found = cgroups.exist() ? cgroups.processes_of(id_) : descendants_of(pid_);
  if (std::ranges::count(found, pid_) == 0) found.push_back(pid_);
  return found;
}

void WorkerProcess::keep_spare_to(const std::vector<int>& cpus) const {
  if (pid_ != 0) move_process(pid_, cpus);
}

void WorkerProcess::assign(wire::ProcessConfig process_config, Bytes memory) {
  const LauncherConfig& config = launcher_.config();
  memory_ = memory;
  pages_.start_metering();
  config.cgroups.limit(id_, process_config.cpus, memory);
  // A function would take the part of a pipeline that is left for the whole.
  oom_watch_.emplace(loop_, config.cgroups, id_, [this] {
    pages_.forbid_calls();
    pages_.mark_terminated();
    kill();
  });
  if (config.cgroups.exist() || is_store_) process_config.data_limit = 0;
  has_data_limit_ = process_config.data_limit != 0;
  process_config.user.scratch = config.scratch.path_for(id_);
  order(process_config, {});
}

PacketSocket WorkerProcess::enter(const wire::ProcessConfig& outside, Bytes memory,
                                  const wire::Enter& entry) {
  is_in_a_sandbox_ = true;
  assign(outside, memory);
  auto [ours, theirs] = PacketSocket::pair();
  order(entry, std::array{theirs.fd()});
  return std::move(ours);
}

void WorkerProcess::load(wire::ProcessConfig process_config, Bytes memory, const wire::Load& load,
                         int code) {
  is_store_ = load.abi == wire::Abi::store;
  is_wrapped_ = !load.wrapper.empty();
  is_debugged_ = load.waits_for_debugger;
  const Fd page = pages_.of(kOwner).take_file();
  std::vector fds = code < 0 ? std::vector{page.get()} : std::vector{code, page.get()};
  const Fd output = load.has_stdout ? output_.open_stdout() : Fd();
  if (output) fds.push_back(output.get());
  // So that /dev/stdout can be opened.
  if (output && launcher_.config().scratch.exist())
    check_system(fchown(output.get(), process_config.user.uid, process_config.user.gid),
                 "hand over standard output");
  // In a sandbox it has its user and its limits already.
  if (is_in_a_sandbox_) process_config.data_limit = 0;
  is_in_a_sandbox_ ? order(process_config, {}) : assign(std::move(process_config), memory);
  if (is_wrapped_ && load.abi != wire::Abi::program) order(wire::Wrap{load.wrapper}, {});
  order(load, fds);
}

void WorkerProcess::order(const wire::Order& order, std::span<const int> fds) {
  reports_owed_ += 3;  // A Listen may be answered, and its guest come and be abandoned.
  if (control_.try_send(wire::encode(order), fds) == PacketSocket::Sent::full)
    stop_as(Cause::crashed);
}

void WorkerProcess::on_event(const launch::Event& event) {
  if (const auto* started = std::get_if<launch::Started>(&event)) {
    pid_ = started->pid;
    // Only now, because reports are passed on with the pid.
    control_watch_ = loop_.watch(control_.fd(), [this] { read_report(); });
    return;
  }
  // Bounded: a child that the worker left may still be writing.
  for (int i = 0; i < 16 && read_report(); ++i) {
  }
  output_.finish();
  control_watch_ = {};
  kill_ = {};
  freezing_ = {};
  end_throttle();
  if (is_frozen_) launcher_.config().cgroups.kill_frozen(id_);  // What it has left.
  oom_watch_.reset();
  died_at_ = Clock::now();
  launch::Ended ended = std::get<launch::Ended>(event);
  // A sandbox reports a signal as a shell does.
  if (const int signal = ended.exit_status - 128; is_in_a_sandbox_ && signal > 0 && signal < NSIG) {
    ended.signal = signal;
    ended.how = describe_exit(signal);
  }
  if (!may_be_jobs_end(ended) || is_reclaimed() || is_terminated_) return finish(ended);
  ending_ = loop_.after(kJobEndsWithin, [this, ended] { finish(ended); });
}

/// The code may have a handler for SIGTERM, which exits.
bool WorkerProcess::may_be_jobs_end(const launch::Ended& ended) const {
  return launcher_.config().is_in_a_job && (ended.signal == SIGTERM || ended.signal == 0);
}

void WorkerProcess::finish(const launch::Ended& ended) {
  // The launcher is killing them.
  const LauncherConfig& config = launcher_.config();
  const bool waits_for_all = is_reclaimed() || config.is_beside_jobs || is_in_a_sandbox_;
  const bool has_offspring = waits_for_all && !config.cgroups.processes_of(id_).empty();
  // A sandbox's program may die before the worker in it. With no cgroup, only its socket tells.
  const bool is_overdue = died_at_ < Clock::now() - kSandboxEmptiesWithin;
  pollfd hang_up{control_.fd(), 0, 0};
  const bool may_live =
      is_in_a_sandbox_ && !config.cgroups.exist() && !is_overdue && poll(&hang_up, 1, 0) == 0;
  if (has_offspring || may_live) {
    ending_ = loop_.after(is_stuck() || is_overdue ? 500ms : 1ms, [this, ended] { finish(ended); });
    return;
  }
  const WorkerExit exit = explain(ended);
  stopping_ = exit.cause;
  const auto on_exit = handlers.on_exit;
  on_exit(exit);
}

/// A sanitizer or a wrapper may have turned the signal into an exit status.
void WorkerProcess::add_fault(WorkerExit& exit) const {
  const wire::WatchedPage& page = pages_.of(kOwner);
  const int signal = page.fault_signal();
  if (signal == 0 || signal >= NSIG || (exit.signal != 0 && exit.signal != signal)) return;
  exit.signal = signal;
  exit.how = describe_exit(signal);
  exit.fault_address = page.fault_address();
  if (exit.fault_address) exit.how += fmt::format(" at address {:#x}", *exit.fault_address);
}

WorkerExit WorkerProcess::explain(const launch::Ended& ended) const {
  WorkerExit exit{.how = ended.how,
                  .pid = pid_,
                  .signal = ended.signal,
                  .calls = pages_.calls(),
                  .has_served_guests = pages_.calls_of_guests() > 0,
                  .last_output = output_.tail()};
  add_fault(exit);
  // A lost channel makes the client ask for a stop, which may overtake the news of the real cause.
  // But under v1 the kernel may have killed only a child, long before a call ran past its time.
  const bool by_sigkill = ended.signal == SIGKILL;
  const bool was_killed_for_memory = ended.out_of_memory && by_sigkill && !is_stopped_for_a_call_;
  const bool hit_rlimit = has_data_limit_ && pages_.of(kOwner).was_refused_memory();
  const bool is_wanted_gone = (is_reclaimed() || ended.was_evicted) && !is_stopped_for_a_call_;
  if (is_wanted_gone && (by_sigkill || is_terminated_ || may_be_jobs_end(ended))) {
    exit.cause = Cause::reclaimed;
  } else if (was_killed_for_memory || hit_rlimit) {
    exit.cause = Cause::out_of_memory;
    exit.how = fmt::format("ran out of memory at its limit of {}, and {}. Lease more",
                           format_bytes(memory_), ended.how);
  } else if (stopping_ == Cause::out_of_scratch) {
    exit.cause = Cause::out_of_scratch;
    exit.how = fmt::format(
        "was killed, as its temporary files passed its limit of {}. Write them to a shared file "
        "system, or lease more cores",
        format_bytes(scratch_limit_));
  } else if (by_sigkill || is_terminated_) {
    exit.cause = stopping_.value_or(Cause::crashed);
  } else if (pages_.of(kOwner).is_spent() && !pages_.is_in_a_call()) {
    exit.cause = Cause::spent;
  } else if (pages_.of(kOwner).is_loading()) {
    exit.cause = Cause::crashed_loading;
  }
  exit.shared_memory = ended.shared_memory;
  exit.may_be_fenced =
      exit.cause == Cause::crashed && !is_store_ && (by_sigkill || ended.exit_status == 1);
  return exit;
}

bool WorkerProcess::read_report() {
  std::optional<wire::Report> report;
  try {
    if (const auto packet = control_.try_receive()) {
      if (--reports_owed_ < 0) fail(ErrorCode::protocol, "a report that nothing asked for");
      report = wire::decode<wire::Report>(packet->data);
    }
  } catch (const Error&) {
    control_watch_ = {};
    stop_as(Cause::crashed);
  }
  if (control_.closed()) control_watch_ = {};
  if (report && std::holds_alternative<wire::Listening>(*report)) {
    has_listened_ = true;
    set_yielding(true);
  }
  if (report) handlers.on_report(*report);
  return report.has_value();
}

}  // namespace fallow::executor
